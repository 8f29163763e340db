//go:build linux

package verdicts

import (
	"testing"

	"github.com/sandq/sandq/api"
)

func TestGo(t *testing.T) {
	const (
		exitsWithF = `package main; import "os"; func main() { os.Exit(f()) }`
		goDefinesF = "package main\nfunc f() int { return 7 }\n"
		recurses   = `package main
//go:noinline
func down(n int) int { var pad [1000]int; if n == 0 { return 0 }; pad[n%1000] = down(n-1); return pad[n%1000] + 1 }
func main() { if down(75000) != 75000 { panic("wrong") } }`
	)
	withF := commands{build: "go build -o /tmp/main main.go f.go"}
	check(t, in("go", []program{
		{name: "another source", code: exitsWithF, files: map[string]string{"f.go": goDefinesF}, exitCode: 7, usual: withF},
		{name: "a source that only initializes", code: "package main\nvar n int\nfunc f() int { return n }", exitCode: 7, only: once,
			files: map[string]string{"f.go": "package main\nimport \"os\"\nfunc init() { n = 7 }\nfunc main() { os.Exit(f()) }"}, usual: withF},
		{name: "sources that are not part of the program", code: exitsWithF, exitCode: 7, usual: withF, only: once, files: map[string]string{
			"f.go": goDefinesF, "f_test.go": goDefinesF, "f_windows.go": goDefinesF, "gen.go": "//go:build ignore\n\n" + goDefinesF,
			"tool.go": "package main\nfunc main() {}", "lib.go": "package lib\n", "data.go": "1 2 3",
		}},
		{name: "data that looks like a source", code: goDefinesF + "func main() {}", files: map[string]string{"sample.go": "package main\nfunc f( {"}, only: once},
		{name: "a module", code: exitsWithF, exitCode: 7, usual: commands{build: "go build -o /tmp/main ."}, only: once, files: map[string]string{
			"go.mod": "module example\n\ngo 1.18\n", "lib/lib.go": "package lib\nconst Seven = 7",
			"a b.go": "package main\nimport \"example/lib\"\nfunc f() int { return lib.Seven }",
		}},
		{name: "a fault in another source", code: exitsWithF, files: map[string]string{"f.go": "package main\nfunc f() int { return typo }"},
			buildError: "undefined: typo", usual: withF, only: once},
		{name: "a stack of 600 MB", code: recurses, limits: api.Limits{MemoryMB: 2048}, only: []way{cold}},
	}))
}
