//go:build linux

package verdicts

import (
	"strings"
	"testing"
)

const (
	readsStdinOnAJudge = `#include <stdio.h>
int main() {
#ifndef ONLINE_JUDGE
	freopen("in.txt", "r", stdin);
#endif
	int n = 0; scanf("%d", &n); printf("%d\n", n);
}`
	callsF   = "#include <stdio.h>\nint f(void);\nint main() { printf(\"%d\\n\", f()); }\n"
	definesF = "int f(void) { return 7; }\n"
)

func TestC(t *testing.T) {
	check(t, in("c", []program{
		{name: "a judge's macro", code: readsStdinOnAJudge, stdin: "5", stdout: "5\n"},
		{name: "another source", code: callsF, files: map[string]string{"f.c": definesF}, stdout: "7\n", usual: commands{build: "gcc -o /tmp/main *.c"}},
		{name: "a source in a folder", code: callsF, stdout: "7\n", only: once, usual: commands{build: "gcc -I. -o /tmp/main main.c lib/f.c"},
			files: map[string]string{"seven.h": "#define SEVEN 7\n", "lib/f.c": "#include \"seven.h\"\nint f(void) { return SEVEN; }"}},
		{name: "names stay text", code: callsF, stdout: "7\n", only: once, usual: commands{build: "gcc -o /tmp/main ./*.c"},
			files: map[string]string{"-o $(exit) `x` *\n'{file}.c": definesF, "@args.c": "int unused;"}},
		{name: "main is in another source", code: definesF, files: map[string]string{"grader.c": callsF}, stdout: "7\n", only: once,
			usual: commands{build: "gcc -o /tmp/main *.c"}},
		{name: "sources that the program does not need", code: "#include \"part.c\"\n" + callsF, stdout: "7\n", only: once,
			files: map[string]string{"part.c": "int part;", "f.c": definesF, "tool.c": "int main() { return 1; }", "data.c": "1 2 3"},
			usual: commands{build: "gcc -o /tmp/main main.c f.c"}},
		{name: "a needed source has its own main", code: callsF, files: map[string]string{"f.c": definesF + "int main() { return 1; }"}, stdout: "7\n", only: []way{cold}},
		{name: "an included source", code: "#include \"f.c\"\n" + callsF, files: map[string]string{"f.c": definesF}, stdout: "7\n", only: once},
		{name: "files has the program's name", code: definesF + callsF, files: map[string]string{"main.c": "int main() { return 1; }"}, stdout: "7\n", only: []way{cold}},
		{name: "an undefined function", code: callsF, buildError: "undefined reference to `f'"},
		{name: "a fault in another source", code: callsF, files: map[string]string{"f.c": "int f(void) { return seven; }"}, buildError: "f.c:1:22: error", only: once,
			usual: commands{build: "gcc -o /tmp/main *.c"}},
	}))
}

func TestCPlusPlus(t *testing.T) {
	cpp17 := commands{build: "g++ -std=gnu++17 -o /tmp/main main.cpp"}
	check(t, in("cpp", []program{
		{name: "a judge's macro", code: readsStdinOnAJudge, stdin: "5", stdout: "5\n", only: once},
		{name: "C++20", code: "#include <set>\nint main() { return std::set<int>{1}.contains(1) ? 0 : 1; }"},
		{name: "C++20 on a very long line", only: once, code: "#include <set>\nint main() {" + strings.Repeat(" ", 9000) + "return !std::set<int>{1}.contains(1); }"},
		{name: "C++23", code: "#include <string_view>\nint main() { return std::string_view(\"ab\").contains('b') ? 0 : 1; }", only: once,
			usual: commands{build: "g++ -std=gnu++2b -o /tmp/main main.cpp"}},
		{name: "C++20 that C++23 rejects", only: once, code: `#include <bit>
using namespace std;
int byteswap = 1;
int main() { return popcount(1u) - byteswap; }`},
		{name: "C++17 that C++20 rejects", usual: cpp17, only: once, stdout: "3 é\n", code: `#include <cstdio>
#include <numeric>
using namespace std;
int concept = 1, requires = 1, midpoint = 1;
int main() { const char *text = u8"é"; printf("%d %s\n", concept + requires + midpoint, text); }`},
		{name: "C++17 that C++20 runs differently", usual: cpp17, only: once, code: `struct A {
	int n;
	bool operator==(int other) const { return n == other; }
};
template <class T> bool operator==(const T &, const A &) { return false; }
int main() { return 1 == A{1}; }`},
		{name: "a fault in C++20", only: once, buildError: "typo", code: `template <class T> concept Any = true;
template <class T> requires Any<T> int f(T) { return typo; }
int main() { return f(1); }`},
		{name: "a fault in C++17", usual: cpp17, only: once, buildError: "typo", code: "int concept;\nint requires;\nint main() { return typo; }"},
		{name: "other sources", stdout: "7\n", code: callsF, usual: commands{build: "gcc -c g.c && g++ -std=gnu++20 -o /tmp/main main.cpp f.cc g.o"},
			files: map[string]string{"f.cc": `extern "C" int g(); consteval int one() { return 1; } int f() { return g() + one(); }`, "g.c": "int g(void) { int new = 6; return new; }"}},
	}))
}
