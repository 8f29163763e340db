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

// processes has the ids of a stack's containerd, of its shims, and of all that is under those.
type processes struct{ containerd, shims, cells []int }

func (s *stack) processes() (p processes) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	children := map[int][]int{}
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		parent, err := field(readText(dir+"/status"), "PPid")
		if err != nil { // it has just ended
			continue
		}
		children[int(parent)] = append(children[int(parent)], pid)
		switch argv := strings.Split(readText(dir+"/cmdline"), "\x00"); {
		case strings.HasPrefix(filepath.Base(argv[0]), "containerd-shim") && slices.Contains(argv, s.socket):
			p.shims = append(p.shims, pid)
		case filepath.Base(argv[0]) == "containerd" && int(parent) == os.Getpid():
			p.containerd = append(p.containerd, pid)
		}
	}
	family := slices.Clone(p.shims)
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	p.cells = family[len(p.shims):]
	return p
}

func (s *stack) footprint() (f footprint, err error) {
	p := s.processes()
	daemons := slices.Concat(p.containerd, []int{s.worker.PID(), s.dispatcher.PID()})
	f = footprint{shims: pss(p.shims), cells: pss(p.cells), daemons: pss(daemons), sandboxes: len(p.shims)}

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
