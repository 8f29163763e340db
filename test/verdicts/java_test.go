//go:build linux

package verdicts

import (
	"testing"

	"github.com/sandq/sandq/api"
)

// javaMain returns a main method with this body.
func javaMain(body string) string { return "public static void main(String[] args) { " + body + " }" }

// javaAs returns the commands for code that is saved as file, and has its main in class.
func javaAs(file, class string) commands {
	return commands{file: file, run: "java -cp /tmp '" + class + "'"}
}

func TestJavaRunsWhateverHoldsMain(t *testing.T) {
	right, wrong := javaMain(`System.out.println("right");`), javaMain(`System.out.println("wrong");`)
	programs := []program{
		{name: "a public class", code: "public class Solution { " + right + " }", usual: javaAs("Solution.java", "Solution"), only: []way{bare, cold, asCase, asRow, runCode, session}},
		{name: "beside a public class, in a package", usual: javaAs("Util.java", "a.b.Größe"),
			code: "package a . b;\r\nimport java.util.*;\r\npublic final class Util<T extends List<T>> { void main() {} }\r\nclass Größe { " + right + " }"},
		{name: "a nested record", usual: javaAs("Outer.java", "Outer$Inner$R"),
			code: `@SuppressWarnings({"all"}) public enum Outer { A { }; static class Inner { record R(int record) {
				static public void main(final java.lang.String... a) throws Exception { System.out.println("right"); } } } }`},
		{name: "an interface", usual: javaAs("Main.java", "I"), code: `interface I { static void main(String a[]) { System.out.println("right"); } }`},
		{name: "comments and strings", usual: javaAs("Real.java", "Real"), code: `// public class A { ` + wrong + `
/* public class B {
   ` + wrong + ` */
class C { char q = '"', b = '{', e = '\''; String s = "\\", t = "public class D { \" public static void main(String[] a) {";
	Object k = C.class; String u = """
		} " public class E { \""" public static void main(String[] a) {
		"""; static void main(String[] a) {} }
public
class Real { ` + right + " }"},
		{name: "Main comes first, and may inherit", code: "class Test { " + wrong + " } class Base { " + right + " } class Main extends Base {}"},
		{name: "Main has no main", usual: javaAs("Main.java", "B"), code: "class Main extends Thread {} class B { " + right + " }"},
		{name: "a helper in a file of its name", code: "public class Main { " + javaMain("Helper.main(args);") + " }", usual: commands{build: "javac -d /tmp Main.java"},
			files: map[string]string{"Helper.java": "class Helper { " + right + " }", "Data.java": "1 2 3"}},
		{name: "a helper in a file of another name", code: "package p; public class A { " + javaMain("Helper.main(args);") + " }",
			files: map[string]string{"x=$(y) z.java": "package p; class Helper { " + right + " }", "Old.java": "package p; class A { " + wrong + " }"},
			usual: commands{file: "A.java", build: "javac -d /tmp A.java x*.java", run: "java -cp /tmp p.A"}, only: []way{bare, cold, runCode, session}},
		{name: "main is in another file", code: `public class Solution { static String word = "right"; }`, usual: javaAs("Solution.java", "Main"),
			files: map[string]string{"Main.java": "public class Main { " + javaMain("System.out.println(Solution.word);") + " }"}},
	}
	for i := range programs {
		programs[i].stdout = "right\n"
		if programs[i].only == nil {
			programs[i].only = once
		}
	}
	check(t, in("java", programs))
}

func TestJava(t *testing.T) {
	class := func(members string) string { return "public class Main { " + members + " }" }
	const down = "static int down(int n) { return n == 0 ? 0 : down(n - 1) + 1; }"
	check(t, in("java", []program{
		{name: "a judge's property", code: class(javaMain(`System.out.println(System.getProperty("ONLINE_JUDGE") != null);`)), stdout: "true\n", only: once},
		{name: "assertions", code: class(javaMain("assert false;")), exitCode: 1, stderr: "AssertionError", only: []way{cold}},
		{name: "a fault", code: "public class Solution { " + javaMain("typo();") + " }", buildError: "Solution.java:1: error: cannot find symbol",
			usual: commands{file: "Solution.java"}, only: once},
		{name: "most of the memory in one array", limits: api.Limits{MemoryMB: 256}, stdout: "1\n", only: []way{bare, cold, runCode, session},
			code: class(javaMain("int[] a = new int[165 << 18]; java.util.Arrays.fill(a, 1); System.out.println(a[a.length - 1]);"))},
		{name: "much garbage", limits: api.Limits{MemoryMB: 128}, only: once,
			code: class(javaMain("int[][] k = new int[300000][]; for (int i = 0; i < 10000000; i++) k[i % k.length] = new int[20];"))},
		{name: "a deep stack", code: class(down + javaMain("System.out.println(down(6000000));")), stdout: "6000000\n", only: once},
		{name: "a small stack", code: class(down + javaMain("down(1000000);")), limits: api.Limits{StackMB: 4}, exitCode: 1, stderr: "StackOverflowError", only: []way{cold}},
		{name: "endless recursion", code: class(down + javaMain("down(-1);")), limits: api.Limits{MemoryMB: 256}, exitCode: 1, stderr: "StackOverflowError", only: []way{cold}},
	}))
}

func TestJavaInASessionNeverRunsAnEarlierMain(t *testing.T) {
	t.Parallel()
	id := newSession(t, api.SessionRequest{Template: "polyglot"})
	for _, p := range []program{
		{code: "public class Main { " + javaMain(`System.out.println("first");`) + " }", stdout: "first\n"},
		{code: "class Second { " + javaMain(`System.out.println("second");`) + " }", stdout: "second\n"},
		{code: "// nothing", exitCode: 1, stderr: "main class"},
	} {
		p.expect(t, resultOf(t, run(t, api.JobRequest{Session: id, Language: "java", Code: &p.code})))
	}
}
