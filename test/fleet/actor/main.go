//go:build linux

// Command actor is the one program of a test fleet's image. It is the interpreter
// of a script that only gives the process its name, and takes the steps that
// follow that script's path:
//
//	print TEXT   writes a line to stdout
//	warn TEXT    writes a line to stderr
//	count N      writes the numbers from 1 to N to stdout, one to a line
//	noise N      writes N random bytes to stdout, which are the same for the same N
//	repeat N     writes the letter x to stdout N times
//	cat          copies stdin to stdout
//	write N      writes the same bytes to the file "noise", and does not flush it
//	uncache      drops the files of the working folder from the kernel's cache
//	grow N       takes N MiB of memory
//	sleep TIME   sleeps, for a time such as 20ms
//	spin TIME    uses a CPU until that time has passed
//	hold         stops until it gets SIGCONT
//	exit CODE    exits
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/test/fleet/noise"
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
	case "repeat":
		piece := strings.Repeat("x", 1<<16)
		for left := number; left > 0 && err == nil; left -= len(piece) {
			_, err = os.Stdout.WriteString(piece[:min(left, len(piece))])
		}
	case "noise":
		_, err = io.Copy(os.Stdout, noise.Reader(number))
	case "write":
		err = writeNoise(number)
	case "uncache":
		err = uncache()
	case "grow":
		var memory []byte
		memory, err = syscall.Mmap(-1, 0, number<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		for i := 0; i < len(memory); i += os.Getpagesize() {
			memory[i] = 1
		}
	case "cat":
		_, err = io.Copy(os.Stdout, os.Stdin)
	case "sleep":
		var d time.Duration
		d, err = time.ParseDuration(argument)
		time.Sleep(d)
	case "spin":
		err = spin(argument)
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

func spin(length string) error {
	duration, err := time.ParseDuration(length)
	for left, end := duration, time.Now().Add(duration); left > 0; {
		left = time.Until(end)
	}
	return err
}

func writeNoise(size int) error {
	file, err := os.Create("noise")
	if err != nil {
		return err
	}
	_, err = io.Copy(file, noise.Reader(size))
	return errors.Join(err, file.Close())
}

func uncache() error {
	names, err := filepath.Glob("*")
	for _, name := range names {
		file, openErr := os.Open(name)
		err = errors.Join(err, openErr, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
	}
	return err
}
