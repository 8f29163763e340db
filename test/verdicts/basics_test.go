//go:build linux

package verdicts

import "testing"

func TestEachLanguageReadsPrintsAndExits(t *testing.T) {
	var programs []program
	for language, code := range map[string]string{
		"python":     "import sys; print(input(), 'é'); sys.exit(3)",
		"bash":       "read word; echo $word é; exit 3",
		"javascript": "console.log(require('fs').readFileSync(0, 'utf8').trim(), 'é'); process.exitCode = 3",
		"c":          "#include <stdio.h>\nint main() { char word[9]; scanf(\"%8s\", word); printf(\"%s é\\n\", word); return 3; }",
		"cpp":        "#include <cstdio>\nint main() { char word[9]; std::scanf(\"%8s\", word); std::printf(\"%s é\\n\", word); return 3; }",
		"go":         `package main; import ("fmt"; "os"); func main() { var word string; fmt.Scan(&word); fmt.Println(word, "é"); os.Exit(3) }`,
		"java": `public class Main { public static void main(String[] a) {
			System.out.println(new java.util.Scanner(System.in).next() + " é"); System.exit(3); } }`,
	} {
		programs = append(programs, program{name: language, language: language, code: code, stdin: "ü\n", stdout: "ü é\n", exitCode: 3})
	}
	check(t, programs)
}
