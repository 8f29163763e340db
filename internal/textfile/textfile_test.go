package textfile_test

import (
	"io"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/textfile"
)

func TestMarkedTextBecomesPlainUTF8(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                      "",
		"aé\r\n":                                "aé\r\n",
		"a\xe9":                                 "a\xe9",
		"\xef\xbb\xbfaé":                        "aé",
		"\xff\xfe":                              "",
		"\xff\xfea\x00\xe9\x00\x3d\xd8\x00\xde": "aé😀",
		"\xfe\xff\x00a\x00\xe9\xd8\x3d\xde\x00": "aé😀",
		"a\ufffd":                               "a\ufffd",
		"\ufeffa\ufffd\xe9":                     "a\ufffd\xe9",
	} {
		if got, err := textfile.Decode([]byte(saved)); err != nil || string(got) != want {
			t.Errorf("%q: got %q and %v, want %q", saved, got, err, want)
		}
	}
}

func TestBrokenUTF16IsAnErrorNotAReplacement(t *testing.T) {
	for name, saved := range map[string]string{
		"odd length":                   "\xff\xfea\x00b",
		"half at the end":              "\xff\xfe\x3d\xd8",
		"half, then text":              "\xff\xfe\x3d\xd8a\x00",
		"halves swapped":               "\xff\xfe\x00\xde\x3d\xd8",
		"replaced before it was saved": "\xff\xfe\xfd\xff",
	} {
		if got, err := textfile.Decode([]byte(saved)); err == nil {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAStreamEndsAtItsFirstBrokenCharacter(t *testing.T) {
	const many = 10_000 // more than the decoder takes at once
	text, err := io.ReadAll(textfile.NewReader(strings.NewReader("\xff\xfe" + strings.Repeat("a\x00", many) + "\x3d\xd8b\x00")))
	if err == nil || string(text) != strings.Repeat("a", many) {
		t.Errorf("got %d bytes and %v", len(text), err)
	}
}

func TestAStreamOfUTF8KeepsItsOwnReplacementCharacters(t *testing.T) {
	want := strings.Repeat("a\ufffdé", 10_000)
	text, err := io.ReadAll(textfile.NewReader(strings.NewReader("\ufeff" + want)))
	if err != nil || string(text) != want {
		t.Errorf("got %d bytes and %v", len(text), err)
	}
}
