package jsonl

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Marshal returns v as one line of valid UTF-8, with its LF. Every character that
// some reader takes for a line's end, or a terminal for a command, is escaped.
func Marshal(v any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	// That leaves U+0080 to U+009F, of which U+0085 ends a line for Python.
	var line []byte
	for rest := encoded.Bytes(); ; {
		i := bytes.IndexByte(rest, 0xc2)
		if i < 0 {
			return append(line, rest...), nil
		}
		if rest[i+1] < 0xa0 {
			line = fmt.Appendf(append(line, rest[:i]...), `\u%04x`, rest[i+1])
		} else {
			line = append(line, rest[:i+2]...)
		}
		rest = rest[i+2:]
	}
}
