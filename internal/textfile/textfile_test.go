package textfile_test

import (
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
		"\xff\xfe\xfd\xff":                      "\ufffd",
	} {
		if got, err := textfile.Decode([]byte(saved)); err != nil || string(got) != want {
			t.Errorf("%q: got %q and %v, want %q", saved, got, err, want)
		}
	}
}

func TestBrokenUTF16IsAnErrorNotAReplacement(t *testing.T) {
	for name, saved := range map[string]string{
		"odd length":      "\xff\xfea\x00b",
		"half at the end": "\xff\xfe\x3d\xd8",
		"half, then text": "\xff\xfe\x3d\xd8a\x00",
		"halves swapped":  "\xff\xfe\x00\xde\x3d\xd8",
	} {
		if got, err := textfile.Decode([]byte(saved)); err == nil {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
