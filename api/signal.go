package api

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Signal is the name of a Linux signal, with or without SIG, or its number.
type Signal string

const maxSignal = 64

// signalNames are in the order of their numbers, from 1.
var signalNames = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

// UnmarshalJSON takes a number as well as a string.
func (s *Signal) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(s)) != nil {
		*s = Signal(data) // Number refuses all but a signal's number
	}
	return nil
}

// Number returns the signal's number on Linux.
func (s Signal) Number() (int, *Error) {
	n, err := strconv.Atoi(string(s))
	if err != nil {
		n = 1 + slices.Index(signalNames, strings.TrimPrefix(strings.ToUpper(string(s)), "SIG"))
	}
	if n < 1 || n > maxSignal {
		return 0, Invalid("signal", "is %s", Quote(string(s))).Suggest("Give a name such as INT, TERM or KILL, or a number from 1 to %d.", maxSignal)
	}
	return n, nil
}
