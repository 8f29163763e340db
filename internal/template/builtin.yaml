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
      packages: [nodejs, gcc, g++, golang-go, default-jdk-headless]
    languages:
      <<: *scripts
      javascript: {file: main.js, run: [node, "{file}"]}
      c:
        file: main.c
        build: [gcc, -O2, -std=gnu17, -pthread, -o, /tmp/sandq-main, "{file}", -lm]
        run: [/tmp/sandq-main]
      cpp:
        file: main.cpp
        build: [g++, -O2, -std=gnu++17, -pthread, -o, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
      go:
        file: main.go
        build: [go, build, -o, /tmp/sandq-main, "{file}"]
        run: [/tmp/sandq-main]
        env: {GOCACHE: /tmp/sandq-go-cache, GOTOOLCHAIN: local}
      # The JVM cannot see the job's cgroup, so it is told its limits.
      java:
        file: Main.java
        build: [javac, "-J-XX:MaxRAM={memory_mb}m", "-J-XX:MaxRAMPercentage=70", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1",
                -encoding, UTF-8, -d, /tmp/sandq-classes, "{file}"]
        run: [java, "-XX:MaxRAM={memory_mb}m", "-XX:MaxRAMPercentage=70", "-XX:ActiveProcessorCount={cpus}", "-XX:+UseSerialGC",
              -Xss64m, -ea, -cp, /tmp/sandq-classes, Main]
    pool: {min: 0}
