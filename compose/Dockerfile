FROM python:3.12-slim AS build
ARG EXTRAS=all
COPY . /source
RUN python -m venv /opt/meteor && /opt/meteor/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.12-slim
COPY --from=build /opt/meteor /opt/meteor
ENV PATH=/opt/meteor/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 meteor && install -d -o meteor /home/meteor/output
USER 10001
WORKDIR /home/meteor
CMD ["celery", "-A", "meteor_tasks", "worker", "--loglevel", "info"]
