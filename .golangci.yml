version: "2"

run:
  # In CI it runs beside the tests, at the lowest priority.
  timeout: 60m
  build-tags: [deployments, dist, toolchains]
  allow-parallel-runners: true

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln, (github.com/sandq/sandq/test/e2e.reply).refusal]
    # Each outside dependency has one home.
    depguard:
      rules:
        redis:
          files: [$all, "!**/internal/queue/**"]
          deny:
            - {pkg: github.com/redis/go-redis, desc: only internal/queue talks to Redis}
        asynq:
          files: [$all, "!**/internal/queue/tickets/**"]
          deny:
            - {pkg: github.com/hibiken/asynq, desc: only internal/queue/tickets knows asynq}
        nats:
          files: [$all, "!**/internal/bus/**"]
          deny:
            - {pkg: github.com/nats-io/nats.go, desc: only internal/bus talks to NATS}
        nats-server:
          files: [$all, "!**/internal/devstack/**"]
          deny:
            - {pkg: github.com/nats-io/nats-server, desc: only internal/devstack embeds the server}
        s3:
          files: [$all, "!**/internal/blobs/**", "!**/internal/testenv/**"]
          deny:
            - {pkg: github.com/minio/minio-go, desc: only internal/blobs talks to S3}
        chunker:
          files: [$all, "!**/internal/blobs/chunked/**"]
          deny:
            - {pkg: github.com/restic/chunker, desc: only internal/blobs/chunked cuts content into chunks}
        containerd:
          files: [$all, "!**/internal/runner/**"]
          deny:
            - {pkg: github.com/containerd/, desc: only internal/runner talks to containerd}
        runner-interfaces:
          files: ["${config-path}/internal/runner/*.go"]
          list-mode: strict
          allow: [$gostd, github.com/sandq/sandq/api, github.com/sandq/sandq/internal/pathrule, github.com/opencontainers/image-spec]
        runner-inside:
          files: [$all, "!**/internal/runner/**"]
          list-mode: lax
          allow: [github.com/sandq/sandq/internal/runner/machine]
          deny:
            - {pkg: github.com/sandq/sandq/internal/runner/, desc: use the interfaces of internal/runner and open them with internal/runner/machine}
        runtimes:
          files: ["**/internal/runner/**", "!**/internal/runner/machine/**"]
          deny:
            - {pkg: github.com/sandq/sandq/internal/runner/cells, desc: only internal/runner/machine chooses a runtime}
            - {pkg: github.com/sandq/sandq/internal/runner/container$, desc: only internal/runner/machine chooses a runtime}
            - {pkg: github.com/sandq/sandq/internal/runner/process, desc: only internal/runner/machine chooses a runtime}
        guest:
          files: ["**/internal/guest/**"]
          deny:
            - {pkg: github.com/sandq/sandq/internal/runner, desc: the guest knows its worker only through internal/guest/wire}
            - {pkg: github.com/sandq/sandq/internal/guest/cell, desc: only cmd/sandq-guest chooses the kind of guest}
            - {pkg: github.com/sandq/sandq/internal/guest/direct, desc: only cmd/sandq-guest chooses the kind of guest}
        msgpack:
          files: [$all, "!**/internal/codec/**"]
          deny:
            - {pkg: github.com/vmihailenco/msgpack, desc: "use internal/codec, which guards the decoder"}
        control:
          files: ["**/internal/dispatcher/control/**", "**/internal/dispatcher/catalog/**", "**/internal/dispatcher/upkeep/**", "**/internal/dispatcher/fleetstatus/**"]
          deny:
            - {pkg: net/http, desc: only the router and the protocols know HTTP}
            - {pkg: github.com/sandq/sandq/internal/dispatcher/router, desc: only the protocols know the router}
        # This covers every other package below the dispatcher, so it binds a new protocol too.
        protocols:
          files:
            - "**/internal/dispatcher/*/**"
            - "!**/internal/dispatcher/{control,catalog,upkeep,fleetstatus,joboutput}/**"
          deny:
            - {pkg: github.com/sandq/sandq/internal/auth, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/backend, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/blobs, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/bus, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/queue, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/results, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/dispatcher/catalog, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/dispatcher/fleetstatus, desc: a protocol goes through control}
            - {pkg: github.com/sandq/sandq/internal/dispatcher/upkeep, desc: a protocol goes through control}
        api:
          files: ["${config-path}/api/**"]
          deny:
            - {pkg: github.com/sandq/sandq, desc: api imports nothing else of sandq}
        client:
          files: ["${config-path}/client/*.go"]
          list-mode: strict
          allow: [$gostd, github.com/sandq/sandq/api, github.com/coder/websocket]
        # These reach sandq only through the public client, and know no command line.
        client-engines:
          files: ["${config-path}/client/*/**"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/bmatcuk/doublestar/v4
            - github.com/go-json-experiment/json
            - github.com/sandq/sandq/api
            - github.com/sandq/sandq/client
            - github.com/sandq/sandq/internal/hostfs
            - github.com/sandq/sandq/internal/jsonl
            - github.com/sandq/sandq/internal/strictjson
            - golang.org/x/sync/errgroup
            - golang.org/x/text/unicode/norm
        text-decoding:
          files: [$all, "!**/internal/textfile/**"]
          deny:
            - {pkg: golang.org/x/text/encoding, desc: "use internal/textfile, which refuses broken characters"}
  exclusions:
    rules:
      - linters: [depguard]
        path: (^(examples|bench|test)/|_test\.go$)
      - linters: [errcheck]
        source: '^\s*defer .*\b(Close|Remove|RemoveAll)\('
      - linters: [revive]
        text: "^unused-parameter:"
        path: _test\.go$

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sandq/sandq]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
