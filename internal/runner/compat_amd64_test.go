//go:build linux

package runner_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/testenv"
)

// program386 returns a 32-bit program that makes one system call, and exits with its errno.
// The call's other arguments are 0.
func program386(t *testing.T, call, argument uint32) string {
	t.Helper()
	const base, headerBytes, segmentBytes = 0x8048000, 52, 32
	order := binary.LittleEndian
	code := slices.Concat(
		order.AppendUint32([]byte{0xb8}, call),     // mov eax, call
		order.AppendUint32([]byte{0xbb}, argument), // mov ebx, argument
		[]byte{0xcd, 0x80, 0xf7, 0xd8, 0x89, 0xc3}, // int 0x80; neg eax; mov ebx, eax
		[]byte{0xb8, 1, 0, 0, 0, 0xcd, 0x80})       // mov eax, exit; int 0x80
	size := uint32(headerBytes + segmentBytes + len(code))
	var file bytes.Buffer
	for _, part := range []any{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386), Version: 1,
			Entry: base + headerBytes + segmentBytes, Phoff: headerBytes, Ehsize: headerBytes, Phentsize: segmentBytes, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: 4096},
		code,
	} {
		testenv.Must(t, binary.Write(&file, order, part))
	}
	return file.String()
}

func Test32BitProgramsRunUnderTheSameFilters(t *testing.T) {
	const noFile = 1<<32 - 1
	for name, c := range map[string]struct {
		call, argument uint32
		want           unix.Errno
	}{
		"chdir":                      {12, 0, unix.EFAULT},
		"mmap2":                      {192, 0, unix.EINVAL},
		"mount":                      {21, 0, unix.EPERM},
		"umount":                     {22, 0, unix.EPERM},
		"umount2":                    {52, 0, unix.EPERM},
		"unshare":                    {310, 0, unix.EPERM},
		"setns":                      {346, noFile, unix.EPERM},
		"open_tree":                  {428, noFile, unix.EPERM},
		"mount_setattr":              {442, noFile, unix.EPERM},
		"clone3":                     {435, 0, unix.ENOSYS},
		"clone for a user namespace": {120, unix.CLONE_NEWUSER, unix.EPERM},
		"socketcall for a socket":    {102, 1, unix.ENOSYS},
	} {
		if res := run(t, command("./p").file("p", 0o755, program386(t, c.call, c.argument))); res.ExitCode != int(c.want) {
			t.Errorf("%s: want %d (%v), got %v", name, c.want, c.want, res)
		}
	}
}
