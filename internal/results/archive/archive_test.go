package archive_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/sandq/sandq/internal/results/archive"
)

func readAll(content io.Reader) (map[archive.Kind][]byte, error) {
	got, reader := map[archive.Kind][]byte{}, archive.NewReader(content)
	for {
		kind, piece, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return got, nil
		}
		if err != nil {
			return got, err
		}
		got[kind] = append(got[kind], piece...)
	}
}

func TestAnArchiveComesBackWholeWhetherOrNotTheDiskTakesIt(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		writer, want, random := archive.NewWriter(dir), map[archive.Kind][]byte{}, rand.NewChaCha8([32]byte{})
		defer writer.Close()
		for i, size := range []int{0, 1, archive.MaxPieceBytes, 3 << 20, 17, archive.MaxPieceBytes + 1} {
			kind, data := []archive.Kind{archive.Stdout, archive.Stderr, archive.Report}[i%3], make([]byte, size)
			_, _ = random.Read(data)
			writer.Add(kind, data)
			want[kind] = append(want[kind], data...)
		}
		for range 2 {
			content, _ := writer.Content()
			got, err := readAll(content)
			for kind := range want {
				if err != nil || !bytes.Equal(got[kind], want[kind]) {
					t.Errorf("kind %d: got %d bytes and %v, want %d bytes", kind, len(got[kind]), err, len(want[kind]))
				}
			}
		}
	}
}

func TestTextShrinksAndDamageIsNoticed(t *testing.T) {
	writer, text := archive.NewWriter(t.TempDir()), bytes.Repeat([]byte("test_parser.py::test_empty PASSED\n"), 3000)
	defer writer.Close()
	writer.Add(archive.Stdout, text)
	content, size := writer.Content()
	stored, _ := io.ReadAll(content)
	if int64(len(stored)) != size || len(stored) > len(text)/100 {
		t.Fatalf("%d bytes became %d, and their size is given as %d", len(text), len(stored), size)
	}
	for i := range stored {
		damaged := bytes.Clone(stored)
		damaged[i] ^= 0x55
		if got, err := readAll(bytes.NewReader(damaged)); err == nil && !bytes.Equal(got[archive.Stdout], text) {
			t.Errorf("damage to byte %d gave other output, and no error", i)
		}
	}
}
