templates:
  unprivileged:
    user: "1000"
    workdir: /home/agent
    max_limits: {timeout_s: 600}
    pool: {min: 0}
  guarded:
    capabilities: [shell, files]
    allow_commands: ["echo( .*)?"]
    paths: {allow: ["/work/**"], deny: ["**/*.key"]}
    commands:
      greet:
        run: [echo, hello, "{who}"]
        args: {who: {type: string}}
    pool: {min: 0}
  builds:
    languages:
      script: {file: main.sh, build: [bash, "{file}"], run: ["true"]}
    pool: {min: 0}
