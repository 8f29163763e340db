# The images and languages of the templates that exist without any file.
templates:
  default:
    image:
      # What programs rely on in the official python image, without its compilers and version control.
      packages: [bash, coreutils, procps, apt, ca-certificates, media-types, netbase, tzdata,
                 python3, python-is-python3, python3-pip, python3-venv, python3-gdbm, python3-tk,
                 bzip2, curl, file, make, patch, unzip, wget, xz-utils, zip]
      reference: python:3.13-bookworm
    languages: &scripts
      python: {file: main.py, run: [python3, "{file}"], interpreter: [python3]}
      bash: {file: main.sh, run: [bash, "{file}"]}
    pool: {min: 2}

  polyglot:
    image:
      # These are added to the packages of default.
      packages: [nodejs, gcc, g++, golang-go, default-jdk-headless, rustc, python3-pytest]
    languages:
      <<: *scripts
      # A word that starts with scripts/ stands for the text of that file.
      javascript:
        file: main.js
        run: [sh, -c, scripts/run-node.sh, sandq, /tmp/sandq-modules, "{file}", "{memory_mb}", "{stack_mb}", scripts/node-modules.js]
      c:
        file: main.c
        build: [sh, -c, scripts/build-c.sh, sandq, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
      cpp:
        file: main.cpp
        build: [sh, -c, scripts/build-c.sh, sandq, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
      go:
        file: main.go
        build: [sh, -c, scripts/build-go.sh, sandq, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
        env: {GOCACHE: /tmp/sandq-go-cache, GOTOOLCHAIN: local}
      java:
        file: Main.java
        build: [sh, -c, scripts/build-java.sh, sandq, /tmp/sandq-classes, "{file}", "{memory_mb}", scripts/java-types.awk]
        run: [sh, -c, scripts/run-java.sh, sandq, /tmp/sandq-classes, "{memory_mb}", "{stack_mb}", "{cpus}"]
      rust:
        file: main.rs
        build: [rustc, --edition=2021, -Copt-level=2, --crate-name=main, -o, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
    pool: {min: 0}
