package codec

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

type record struct {
	Name   string            `json:"name"`
	Count  int64             `json:"count,omitempty"`
	Data   []byte            `json:"data"`
	Labels map[string]string `json:"labels"`
	Next   *record           `json:"next"`
	At     *time.Time        `json:"at"`
	Secret string            `json:"-"`
}

// everyType has a value of each size of each msgpack type.
func everyType() (encoded [][]byte) {
	values := []any{nil, true, float32(1.5), 1.5, time.Unix(1, 0), time.Unix(1, 1), time.Unix(1<<40, 1), uint64(math.MaxUint64)}
	for _, n := range []int{0, 15, 16, 31, 32, 255, 256, 65535, 65536} {
		pairs := map[int]bool{}
		for i := range n {
			pairs[i] = true
		}
		values = append(values, n, -n, -n<<32, strings.Repeat("x", n), make([]byte, n), make([]bool, n), pairs)
	}
	for _, value := range values {
		encoded = append(encoded, MustMarshal(value))
	}
	return append(encoded, []byte("\xd4\x01a"), []byte("\xd5\x01ab"), []byte("\xd8\x010123456789abcdef"),
		[]byte("\xc8\x00\x01\x01a"), []byte("\xc9\x00\x00\x00\x01\x01a"))
}

func TestRecordSurvivesUnderItsJSONNames(t *testing.T) {
	want := record{Name: "a\xff", Count: math.MinInt64, Data: []byte{0, 255}, Labels: map[string]string{"k": "v"}, Next: &record{}}
	var got record
	if err := Unmarshal(MustMarshal(want), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v", got, err)
	}
	var plain map[string]any
	err := msgpack.Unmarshal(MustMarshal(record{Name: "a", Data: []byte("b"), Secret: "c"}), &plain)
	if want := (map[string]any{"name": "a", "data": []byte("b"), "labels": nil, "next": nil, "at": nil}); err != nil || !reflect.DeepEqual(plain, want) {
		t.Fatalf("another decoder sees %v and %v", plain, err)
	}
}

func TestUnknownKeysAreIgnored(t *testing.T) {
	var got record
	if err := Unmarshal(MustMarshal(map[string]any{"name": "a", "newer": []int{1}}), &got); err != nil || got.Name != "a" {
		t.Fatalf("got %+v and %v", got, err)
	}
}

func TestGuardTakesExactlyOneWholeValue(t *testing.T) {
	for _, data := range everyType() {
		if err := guard(data); err != nil {
			t.Errorf("%.8x: %v", data, err)
		}
		if guard(data[:len(data)-1]) == nil || guard(append(data, 0)) == nil {
			t.Errorf("%.8x passes with a byte less or more", data)
		}
	}
}

func TestHostileHeadersAreRefusedBeforeDecoding(t *testing.T) {
	for name, data := range map[string]string{
		"huge string":   "\xdb\xff\xff\xff\xff",
		"huge bytes":    "\xc6\xff\xff\xff\xff",
		"huge array":    "\xdd\xff\xff\xff\xff",
		"huge map":      "\xdf\xff\xff\xff\xff",
		"huge ext":      "\xc9\xff\xff\xff\xff\x01",
		"huge field":    "\x81\xa4data\xc6\xff\xff\xff\xff",
		"reserved type": "\xc1",
		"too deep":      strings.Repeat("\x91", maxDepth+1) + "\xc0",
	} {
		if err := Unmarshal([]byte(data), new(any)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := Unmarshal([]byte(strings.Repeat("\x91", maxDepth)+"\xc0"), new(any)); err != nil {
		t.Errorf("the greatest depth: %v", err)
	}
}

func TestWrongShapeIsAnErrorNotAPanic(t *testing.T) {
	for data, target := range map[string]any{
		"\xa1x":            new(record),
		"\x81\xa4name\x90": new(record),
		"\x81\x90\x01":     new(map[any]any),
	} {
		if err := Unmarshal([]byte(data), target); err == nil {
			t.Errorf("%x was decoded into %T", data, target)
		}
	}
}

func TestOnlyKnownVersionsPass(t *testing.T) {
	for version, known := range map[int]bool{0: false, 1: true, 2: true, 3: false} {
		if _, refused := errors.AsType[*VersionError](CheckVersion("a record", version, 2)); refused == known {
			t.Errorf("version %d: refused is %v", version, refused)
		}
	}
}

// What the guard passes must be one value to the library too, or the library
// would read a length that the guard has not checked.
func FuzzGuardAgreesWithTheDecoder(f *testing.F) {
	for _, data := range everyType() {
		if len(data) < 300 {
			f.Add(data)
		}
	}
	f.Add(MustMarshal(record{Labels: map[string]string{"k": "v"}, Next: &record{Data: []byte("x")}, At: new(time.Unix(1, 1))}))
	f.Fuzz(func(t *testing.T, data []byte) {
		passed := guard(data) == nil
		for _, target := range []any{new(any), new(record)} {
			if err := Unmarshal(data, target); errors.Is(err, ErrMalformed) == passed {
				t.Fatalf("the guard passed it: %v; Unmarshal said %v", passed, err)
			}
		}
		if !passed {
			return
		}
		rest := bytes.NewReader(data)
		if err := msgpack.NewDecoder(rest).Skip(); err != nil || rest.Len() != 0 {
			t.Fatalf("the library leaves %d bytes, with %v", rest.Len(), err)
		}
	})
}
