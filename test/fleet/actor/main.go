//go:build linux

// Command actor is the one program of a test fleet's image. It is the interpreter
// of a script that only gives the process its name, and takes the steps that
// follow that script's path:
//
//	print TEXT   writes a line to stdout
//	warn TEXT    writes a line to stderr
//	count N      writes the numbers from 1 to N to stdout, one to a line
//	cat          copies stdin to stdout
//	sleep TIME   sleeps, for a time such as 20ms
//	hold         stops until it gets SIGCONT
//	exit CODE    exits
package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	for _, step := range os.Args[2:] {
		if err := take(step); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", step, err)
			os.Exit(99)
		}
	}
}

func take(step string) (err error) {
	verb, argument, _ := strings.Cut(step, " ")
	number, _ := strconv.Atoi(argument)
	switch verb {
	case "print":
		_, err = fmt.Println(argument)
	case "warn":
		_, err = fmt.Fprintln(os.Stderr, argument)
	case "count":
		out := bufio.NewWriter(os.Stdout)
		for i := range number {
			fmt.Fprintln(out, i+1)
		}
		err = out.Flush()
	case "cat":
		_, err = io.Copy(os.Stdout, os.Stdin)
	case "sleep":
		var d time.Duration
		d, err = time.ParseDuration(argument)
		time.Sleep(d)
	case "hold":
		// Sent to this very thread, it takes effect before the next step.
		err = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
	case "exit":
		os.Exit(number)
	default:
		err = os.ErrInvalid
	}
	return err
}
