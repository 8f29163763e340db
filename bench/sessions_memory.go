//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const kibInMB = 1024 / 1e6

// footprint is a stack's memory in millions of bytes. That of processes is their
// PSS, which divides each shared page among those who map it.
type footprint struct {
	shims, cells, daemons float64
	// kernel and available are the whole machine's, so nothing else should run.
	kernel, available float64
	sandboxes         int
}

func (s *stack) footprint() (f footprint, err error) {
	dirs, err := filepath.Glob("/proc/[0-9]*")
	if err != nil {
		return f, err
	}
	children := map[int][]int{}
	var shims []int
	daemons := []int{s.worker.PID(), s.dispatcher.PID()}
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		parent, err := field(readText(dir+"/status"), "PPid")
		if err != nil { // it has just ended
			continue
		}
		children[int(parent)] = append(children[int(parent)], pid)
		switch argv := strings.Split(readText(dir+"/cmdline"), "\x00"); {
		case strings.HasPrefix(filepath.Base(argv[0]), "containerd-shim") && slices.Contains(argv, s.socket):
			shims = append(shims, pid)
		case filepath.Base(argv[0]) == "containerd" && int(parent) == os.Getpid():
			daemons = append(daemons, pid)
		}
	}
	family := slices.Clone(shims)
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	f = footprint{shims: pss(shims), cells: pss(family[len(shims):]), daemons: pss(daemons), sandboxes: len(shims)}

	machine := readText("/proc/meminfo")
	for _, name := range []string{"SUnreclaim", "KernelStack", "PageTables", "Percpu"} {
		kib, err := field(machine, name)
		if err != nil {
			return f, err
		}
		f.kernel += kib * kibInMB
	}
	kib, err := field(machine, "MemAvailable")
	f.available = kib * kibInMB
	return f, err
}

// pss counts nothing for a process that has ended.
func pss(pids []int) (mb float64) {
	for _, pid := range pids {
		kib, _ := field(readText("/proc/"+strconv.Itoa(pid)+"/smaps_rollup"), "Pss")
		mb += kib * kibInMB
	}
	return mb
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}
