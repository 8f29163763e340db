// Command probe is the one program of the small test images. It prints a line
// for each argument: "cwd", "user", "$NAME" for a variable, or else the content
// of the file of that name.
package main

import (
	"fmt"
	"os"
	"strings"
)

func main() {
	for _, question := range os.Args[1:] {
		text, err := answer(question)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(text)
	}
}

func answer(question string) (string, error) {
	switch {
	case question == "cwd":
		return os.Getwd()
	case question == "user":
		groups, err := os.Getgroups()
		return fmt.Sprintf("%d:%d %v", os.Getuid(), os.Getgid(), groups), err
	case strings.HasPrefix(question, "$"):
		return os.Getenv(question[1:]), nil
	}
	content, err := os.ReadFile(question)
	return string(content), err
}
