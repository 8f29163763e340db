package jsonl

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func zipped(text string) string {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return data.String()
}

// readAll gives each row as LINE@TEXTLINE=JSON, without white space.
func readAll(file io.Reader) (string, error) {
	var rows []string
	for row, err := range Rows(file) {
		if err != nil {
			return strings.Join(rows, " "), err
		}
		text := strings.NewReplacer(" ", "", "\r", "", "\n", "").Replace(string(row.JSON))
		rows = append(rows, fmt.Sprintf("%d@%d=%s", row.Line, row.TextLine, text))
	}
	return strings.Join(rows, " "), nil
}

func TestEveryWayOfSavingGivesTheSameRows(t *testing.T) {
	// The long row puts surrogate pairs across every buffer's edge.
	a, b := "{\"a\":\"é\u2028\u0085\u0a0d\u0d0a\"}", `{"b":"`+strings.Repeat("😀x", 14_000)+`"}`
	at := func(places ...any) string { return fmt.Sprintf("%d@%d="+a+" %d@%d="+b, places...) }
	clean, plain := a+"\n"+b+"\n", at(1, 1, 2, 2)
	indented := func(row string) string { return "{\n  " + row[1:len(row)-1] + "\n}" }
	for name, c := range map[string]struct{ file, want string }{
		"clean":               {clean, plain},
		"no final newline":    {a + "\n" + b, plain},
		"BOM and CRLF":        {"\uFEFF" + a + "\r\n" + b + "\r\n", plain},
		"CR CR LF":            {a + "\r\r\n" + b + "\r\r\n", plain},
		"CR":                  {a + "\r\r" + b + "\r", at(1, 1, 3, 3)},
		"blank lines":         {"\n \t\r\n" + a + " \n\n" + b + "\n\n\n", at(3, 3, 5, 5)},
		"joined files":        {"\uFEFF" + a + "\n\uFEFF" + b + "\n\x1a", plain},
		"UTF-16LE":            {inUTF16("\uFEFF"+a+"\r\n"+b+"\r\n", binary.LittleEndian), plain},
		"UTF-16BE":            {inUTF16("\uFEFF"+clean, binary.BigEndian), plain},
		"gzip":                {zipped(clean), plain},
		"gzip in two members": {zipped(a+"\n") + zipped(b), plain},
		"array on one line":   {"[" + a + "," + b + "]", at(1, 1, 2, 1)},
		"indented array":      {"\n[\n" + indented(a) + ",\n" + indented(b) + "\n]\n", at(1, 3, 2, 6)},
		"jq's output":         {indented(a) + "\n" + indented(b) + "\n", at(1, 1, 2, 4)},
		"all at once":         {zipped(inUTF16("\uFEFF[\r\n"+a+",\r\n"+b+"]", binary.LittleEndian)), at(1, 2, 2, 3)},
		"empty":               {"", ""},
		"only a mark":         {"\xff\xfe", ""},
		"empty array":         {" [ ] ", ""},
		"broken rows":         {"{\"a\":\nnonsense\n{}", `1@1={"a": 2@2=nonsense 3@3={}`},
		"bad items":           {"[1,{\"a\":1,\"a\":\"\xff\"}]", "1@1=1 2@1={\"a\":1,\"a\":\"\xff\"}"},
	} {
		// The start comes a byte at a time, as it may from a pipe.
		file := strings.NewReader(c.file)
		got, err := readAll(iotest.DataErrReader(io.MultiReader(iotest.OneByteReader(io.LimitReader(file, 101)), file)))
		if err != nil || got != c.want {
			t.Errorf("%s: got %.100q and %v, want %.100q", name, got, err, c.want)
		}
	}
}

func TestADamagedFileIsAnErrorAndNotAShortFile(t *testing.T) {
	whole := zipped("{}\n{}\n")
	for _, c := range []struct{ file, want string }{
		{whole[:len(whole)-4], "line 3: the gzip data is damaged"},
		{whole[:5], "the gzip data is damaged"},
		{zipped("[{}]")[:len(zipped("[{}]"))-4], "the gzip data is damaged"},
		{inUTF16("\uFEFF{}\n{}\n", binary.LittleEndian) + "\x00\xd8\n\x00", "line 3: the text is UTF-16 with a broken character"},
		{inUTF16("\uFEFF{}\n{}", binary.LittleEndian) + "x", "line 2: the text is UTF-16 with a broken character"},
		{"[{},\n{}", "line 2: the JSON breaks off"},
		{"[{},\n{},", "line 2: the JSON breaks off"},
		{"{\n}\n{\n", "line 4: the JSON breaks off"},
		{"[{},\n{}\n{}]", "line 3: the JSON is broken"},
		{"[{},\n{},]", "line 2: the JSON is broken"},
		{"[{}]\n[{}]", "line 1: the array ends here"},
		{"[{}]\nx", "line 1: the array ends here"},
		{"PK\x03\x04", "zip archive"},
	} {
		if _, err := readAll(strings.NewReader(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.file, err, c.want)
		}
	}
}

func TestTextInAnotherEncodingGivesNoRowThatIsJSON(t *testing.T) {
	for name, file := range map[string]string{
		"UTF-16LE, no mark": inUTF16("{}\n{}\n", binary.LittleEndian),
		"UTF-16BE, no mark": inUTF16("{}\n{}\n", binary.BigEndian),
		"UTF-32LE":          "\xff\xfe\x00\x00{\x00\x00\x00}\x00\x00\x00",
		"UTF-32BE":          "\x00\x00\xfe\xff\x00\x00\x00{\x00\x00\x00}",
	} {
		rows := 0
		for row, err := range Rows(strings.NewReader(file)) {
			rows++
			if err == nil && json.Valid(row.JSON) {
				t.Errorf("%s: got the row %q", name, row.JSON)
			}
		}
		if rows == 0 {
			t.Errorf("%s: it was taken for an empty file", name)
		}
	}
}

func TestAFailedReadIsReportedAndYieldsNoHalfRow(t *testing.T) {
	for _, file := range []string{"{}\n{\"a\":1}", "[{},{\"a\":1"} {
		// The reader fails once, and then claims to have ended.
		got, err := readAll(iotest.TimeoutReader(strings.NewReader(file)))
		if got != "1@1={}" || !errors.Is(err, iotest.ErrTimeout) {
			t.Errorf("%q: got %q and %v", file, got, err)
		}
	}
}

func TestMarshalWritesOneLineForEveryReader(t *testing.T) {
	// What Python's splitlines breaks at, and a terminal's control sequence introducer.
	const breaks = "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029\u009b"
	line, err := Marshal(breaks + "\\\u0085<£é😀\xc2")
	if err != nil || !utf8.Valid(line) || bytes.IndexAny(line, breaks) != len(line)-1 || !bytes.Contains(line, []byte("<£é😀")) {
		t.Fatalf("got %q and %v", line, err)
	}
	var back string
	if err := json.Unmarshal(line, &back); err != nil || back != breaks+"\\\u0085<£é😀\uFFFD" {
		t.Errorf("read back %q and %v", back, err)
	}
}
