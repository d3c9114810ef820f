# Users from a JSON API, page by page, each with an edge to their team.
name: http-users
version: v1beta1
source:
  name: http
  scope: company
  config:
    request:
      url: "{{ .users_url }}"
      headers:
        Authorization: "Bearer {{ .users_token }}"
    script:
      engine: tengo
      source: |
        urn := func(kind, id) { return "urn:people:" + recipe_scope + ":" + kind + ":" + id }

        page := response
        for {
          for user in page.body.users {
            entity := new_entity("user")
            entity.urn = urn("user", user.id)
            entity.name = user.name
            entity.source = "people"
            entity.properties.email = user.email
            entity.edges = [{type: "member_of", target_urn: urn("team", user.team)}]
            emit(entity)
          }
          if !page.body.next { exit() }
          page = execute_request({url: page.body.next, headers: request.Headers})[0]
        }
sinks:
  - name: console
