// Package codec is sandq's one way to and from msgpack. Keys come from json
// tags, and nothing is decoded before its lengths and depth have been checked.
package codec

import (
	"bytes"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
)

// Marshal encodes v.
func Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&buf)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	enc.SetSortMapKeys(true) // so that equal cases have equal digests
	if err := enc.Encode(v); err != nil {
		return nil, fmt.Errorf("encode %T: %w", v, err)
	}
	return buf.Bytes(), nil
}

// MustMarshal encodes a value of a plain type, which cannot fail.
func MustMarshal(v any) []byte {
	data, err := Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

// Unmarshal decodes data, which may be hostile, into v. Unknown keys are ignored.
func Unmarshal(data []byte, v any) (err error) {
	if err := guard(data); err != nil {
		return err
	}
	// The library reaches its targets by reflection, and panics on some values
	// that are well formed but of the wrong shape.
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("decode %T: %v", v, r)
		}
	}()
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(data))
	dec.SetCustomStructTag("json")
	if err := dec.Decode(v); err != nil {
		return fmt.Errorf("decode %T: %w", v, err)
	}
	return nil
}

// VersionError reports a record in a format that this release does not read.
type VersionError struct {
	What        string
	Got, Newest int
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this release reads 1 to %d: upgrade sandq", e.What, e.Got, e.Newest)
}

// CheckVersion returns a *VersionError unless got is between 1 and newest.
func CheckVersion(what string, got, newest int) error {
	if got < 1 || got > newest {
		return &VersionError{What: what, Got: got, Newest: newest}
	}
	return nil
}
