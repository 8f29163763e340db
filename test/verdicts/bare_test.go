//go:build linux

package verdicts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

// commands say how a judge or a person would save, build and run a program, in shell.
type commands struct{ file, build, run string }

// usualCommands owe nothing to sandq's own languages, which are under test.
var usualCommands = map[string]commands{
	"python":     {file: "main.py", run: "python3 main.py"},
	"bash":       {file: "main.sh", run: "bash main.sh"},
	"javascript": {file: "main.js", run: "node main.js"},
	"c":          {file: "main.c", build: "gcc -O2 -DONLINE_JUDGE -o /tmp/main main.c -lm", run: "/tmp/main"},
	"cpp":        {file: "main.cpp", build: "g++ -O2 -std=gnu++20 -DONLINE_JUDGE -o /tmp/main main.cpp", run: "/tmp/main"},
	"go":         {file: "main.go", build: "go build -o /tmp/main main.go", run: "/tmp/main"},
	"java":       {file: "Main.java", build: "javac -d /tmp *.java", run: "java -Xss512m -DONLINE_JUDGE=true -cp /tmp Main"},
}

// roots unpack each template's image when it is first needed.
var roots = map[string]func() (string, error){
	api.DefaultTemplate: sync.OnceValues(func() (string, error) { return unpack(api.DefaultTemplate) }),
	template.Polyglot:   sync.OnceValues(func() (string, error) { return unpack(template.Polyglot) }),
}

func unpack(name string) (root string, err error) {
	templates, err := template.Load("")
	if err != nil {
		return "", err
	}
	archive, err := image.Build(context.Background(), templates[name].Source.Packages, image.DefaultCacheDir(), logger)
	if err != nil {
		return "", err
	}
	img, err := tarball.ImageFromPath(archive, nil)
	if err != nil {
		return "", err
	}
	layers, err := img.Layers()
	if err != nil {
		return "", err
	}
	files, err := layers[0].Compressed() // a built image has one layer
	if err != nil {
		return "", err
	}
	defer files.Close()
	root = filepath.Join(testDir, name)
	if err := os.Mkdir(root, 0o755); err != nil {
		return "", err
	}
	tar := exec.Command("tar", "--extract", "--gzip", "--numeric-owner", "--directory", root)
	tar.Stdin = files
	if output, err := tar.CombinedOutput(); err != nil {
		return "", fmt.Errorf("tar: %w: %s", err, output)
	}
	return root, nil
}

// enterChroot takes the image's root, the stack in KiB and a command. The overlay keeps one
// program's writes from the next, and the working folder is a plain folder of the host.
const enterChroot = `set -e
mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=scratch" overlay root
mkdir -p root/work
mount --bind work root/work
mount -t proc proc root/proc
mount -t tmpfs tmpfs root/dev/shm
ulimit -S -s "$2"
exec chroot root /usr/bin/env -i -C /work PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME=/root LANG=C.UTF-8 sh -c "$3"`

// runBare runs a program with no sandbox, and with files for its streams.
func runBare(t *testing.T, p *program) result {
	root, err := roots[p.template()]()
	testenv.Must(t, err)
	dir, err := os.MkdirTemp(testDir, "bare")
	testenv.Must(t, err)
	defer os.RemoveAll(dir)
	write := func(path, text string) {
		path = filepath.Join(dir, path)
		testenv.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join(dir, path))
		testenv.Must(t, err)
		return string(text)
	}
	for _, name := range []string{"upper", "scratch", "root"} {
		testenv.Must(t, os.Mkdir(filepath.Join(dir, name), 0o755))
	}
	usual := usualCommands[p.language]
	write("stdin", p.stdin)
	write("work/"+cmp.Or(p.usual.file, usual.file), p.code)
	for path, text := range p.files {
		write("work/"+path, text)
	}

	step := func(command string) result {
		stackKB := strconv.FormatInt(p.limits.Stack()<<10, 10)
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "exec <stdin >stdout 2>stderr\n"+enterChroot, "sh", root, stackKB, command)
		// Its mounts vanish with it.
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		if err := cmd.Run(); cmd.ProcessState == nil {
			t.Fatal(err)
		}
		got := result{stdout: read("stdout"), stderr: read("stderr"), exitCode: cmd.ProcessState.ExitCode()}
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			got.exitCode = 128 + int(status.Signal())
		}
		return got
	}
	if build := cmp.Or(p.usual.build, usual.build); build != "" {
		if built := step(build); built.exitCode != 0 {
			return result{buildFailed: true, stderr: built.stderr}
		}
	}
	return step(cmp.Or(p.usual.run, usual.run))
}
