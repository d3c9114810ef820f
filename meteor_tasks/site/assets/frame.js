// The window on a picture: it zooms, pans, fills the screen, and is one stop for the Tab key.
/* global Dom, Icons, Picture */
/* exported Frame */
"use strict";

const Frame = (() => {
  const { h } = Dom;
  const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  // The nearest link or button in a direction.
  function nearest(view, [dx, dy]) {
    const middle = (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return [x + width / 2, y + height / 2];
    };
    const [x, y] = middle(document.activeElement);
    const scored = [...view.querySelectorAll("a, button")].map((element) => {
      const [toX, toY] = middle(element);
      return { element, ahead: (toX - x) * dx + (toY - y) * dy, aside: Math.abs((toX - x) * dy + (toY - y) * dx) };
    });
    return scored
      .filter((it) => it.ahead > 2)
      .sort((one, other) => one.ahead + 3 * one.aside - other.ahead - 3 * other.aside)[0]?.element;
  }

  function dragToPan(view) {
    view.onpointerdown = (down) => {
      if (
        down.pointerType !== "mouse" ||
        down.button ||
        !down.target.closest(".canvas, .view") ||
        down.target.closest(".box")
      )
        return;
      const [left, top] = [view.scrollLeft + down.clientX, view.scrollTop + down.clientY];
      view.setPointerCapture(down.pointerId);
      view.onpointermove = (move) => view.scrollTo(left - move.clientX, top - move.clientY);
    };
    view.onlostpointercapture = () => {
      view.onpointermove = null;
    };
  }

  // With `mustFit`, the picture is laid out so that its whole width is in view and can be read.
  function frame(label, graph, { mustFit = false, legend = [], tools = [] } = {}) {
    const canvas = h("div", { class: "canvas" });
    const view = h(
      "div",
      { class: "view", tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys move between its boxes.` },
      canvas,
    );
    let [drawn, scale, drawnFor] = [null, 1, 0];

    function zoom(wanted) {
      const [x, y] = [
        (view.scrollLeft + view.clientWidth / 2) / scale,
        (view.scrollTop + view.clientHeight / 2) / scale,
      ];
      scale = Math.max(0.3, Math.min(2, wanted));
      drawn.surface.style.transform = `scale(${scale})`;
      Object.assign(canvas.style, {
        width: `${Math.floor(drawn.width * scale)}px`,
        height: `${Math.floor(drawn.height * scale)}px`,
      });
      Object.assign(drawn.surface.style, { width: `${drawn.width}px`, height: `${drawn.height}px` });
      view.scrollTo(x * scale - view.clientWidth / 2, y * scale - view.clientHeight / 2);
    }

    function show(next = graph) {
      graph = next;
      drawnFor = view.offsetWidth;
      // A scroll bar may still take some of the width.
      const room = view.offsetWidth - (view.offsetWidth > 560 ? 16 : 0);
      drawn = Picture.draw(canvas, graph, room, mustFit);
      view.classList.toggle("whole", drawn.height < (mustFit ? 2400 : 1200));
      zoom(Math.max(Picture.READABLE, Math.min(1, room / drawn.width)));
      const { offsetLeft = 0, offsetTop = 0, offsetWidth = 0, offsetHeight = 0 } = drawn.focus ?? {};
      view.scrollTo(
        (offsetLeft + offsetWidth / 2) * scale - view.clientWidth / 2,
        (offsetTop + offsetHeight / 2) * scale - view.clientHeight / 2,
      );
    }

    const fit = () =>
      zoom(
        Math.max(
          mustFit ? Picture.READABLE : 0,
          Math.min(1, view.clientWidth / drawn.width, view.clientHeight / drawn.height),
        ),
      );
    const tool = (name, content, onclick) =>
      h("button", { type: "button", class: "quiet", "aria-label": name, title: name, onclick }, content);
    const element = h(
      "figure",
      { class: "picture" },
      view,
      h(
        "figcaption",
        {},
        h(
          "div",
          { class: "legend" },
          legend.map(([kind, words]) => h("span", {}, h("i", { class: kind }), words)),
        ),
        h(
          "div",
          { class: "tools" },
          tools,
          tool("Zoom out", Icons.icon("minus"), () => zoom(scale / 1.25)),
          tool("Zoom in", Icons.icon("plus"), () => zoom(scale * 1.25)),
          tool("Fit", "Fit", fit),
          tool("Fill the window", Icons.icon("large"), () => {
            element.classList.toggle("large");
            show();
          }),
        ),
      ),
    );

    element.onkeydown = (event) => {
      if (event.key === "Escape" && element.classList.contains("large")) {
        element.classList.remove("large");
        show();
      } else if (DIRECTIONS[event.key] && view.contains(event.target) && !event.altKey && !event.metaKey) {
        event.preventDefault();
        (event.target === view
          ? (drawn.focus ?? view).querySelector(".head")
          : nearest(view, DIRECTIONS[event.key])
        )?.focus();
      }
    };
    dragToPan(view);
    Dom.whenShown(() => {
      if (!view.isConnected) return;
      show();
      new ResizeObserver(
        () => view.isConnected && view.offsetWidth !== drawnFor && requestAnimationFrame(() => show()),
      ).observe(view);
    });
    return { element, view, show };
  }

  return { frame };
})();
