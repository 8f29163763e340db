//go:build linux

package fleet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	ringBytes = 512 << 10
	// A ring with less room than this may have had to drop a record.
	ringMargin = 4 << 10
)

// witness counts starts without the help of any part of sandq.
//
// Each job executes a file that is named after it. The kernel records that name
// in a perf ring during execve, and so before the program's first instruction:
// no kill can come between a start and its record. Other names are discarded.
type witness struct {
	prefix string
	stop   chan struct{}
	reader sync.WaitGroup

	mu    sync.Mutex
	rings [][]byte
	// starts has the process ids of each name, and err says that some may be missing.
	starts map[string][]int
	err    error
}

func startWitness(prefix string) (*witness, error) {
	w := &witness{prefix: prefix, stop: make(chan struct{}), starts: map[string][]int{}}
	cpus, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*")
	for _, path := range cpus {
		cpu, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(path), "cpu"))
		ring, err := openRing(cpu)
		if errors.Is(err, unix.ENODEV) { // it is offline
			continue
		}
		if err != nil {
			w.close()
			return nil, fmt.Errorf("watch CPU %d for starts: %w; run as root, on a kernel with CONFIG_PERF_EVENTS", cpu, err)
		}
		w.rings = append(w.rings, ring)
	}
	w.reader.Go(func() {
		for {
			select {
			case <-w.stop:
				return
			case <-time.After(50 * time.Millisecond):
				_, _ = w.pids("") // the error stays for those who ask
			}
		}
	})
	return w, nil
}

func openRing(cpu int) ([]byte, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: unix.PerfBitComm | unix.PerfBitCommExec}
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	ring, err := unix.Mmap(fd, 0, os.Getpagesize()+ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return ring, errors.Join(err, unix.Close(fd)) // the mapping keeps the event alive
}

// pids returns a process id for each start under a name, up to this moment.
func (w *witness) pids(name string) ([]int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ring := range w.rings {
		w.read(ring)
	}
	return w.starts[name], w.err
}

func (w *witness) read(ring []byte) {
	control, data := (*unix.PerfEventMmapPage)(unsafe.Pointer(&ring[0])), ring[os.Getpagesize():]
	tail, head := control.Data_tail, atomic.LoadUint64(&control.Data_head)
	from, size := tail%ringBytes, head-tail
	records := bytes.Clone(data[from:min(from+size, ringBytes)])
	records = append(records, data[:size-uint64(len(records))]...)
	atomic.StoreUint64(&control.Data_tail, head)
	if atomic.LoadUint64(&control.Data_head)-tail > ringBytes-ringMargin {
		w.err = errors.New("the witness fell behind, and may have missed a start")
	}
	for order := binary.NativeEndian; len(records) > 0; {
		kind, misc, size := order.Uint32(records), order.Uint16(records[4:]), order.Uint16(records[6:])
		if kind == unix.PERF_RECORD_COMM && misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0 {
			if name := unix.ByteSliceToString(records[16:size]); strings.HasPrefix(name, w.prefix) {
				w.starts[name] = append(w.starts[name], int(order.Uint32(records[8:])))
			}
		}
		records = records[size:]
	}
}

func (w *witness) close() {
	close(w.stop)
	w.reader.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ring := range w.rings {
		_ = unix.Munmap(ring)
	}
	w.rings, w.err = nil, errors.New("the witness has stopped")
}

type processStatus struct {
	name   string
	state  rune
	parent int
}

// inspect returns nothing for a process that has ended.
func inspect(pid int) (p processStatus) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	from, to := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	if _, err := fmt.Sscanf(string(stat[to+1:]), " %c %d", &p.state, &p.parent); err != nil || p.state == 'Z' {
		return processStatus{}
	}
	p.name = string(stat[from+1 : to])
	return p
}
