package api

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Error is a refusal of a request, or the reason why a job has no verdict.
type Error struct {
	Code       Code    `json:"code" doc:"A stable word from the catalogue."`
	Message    string  `json:"message" doc:"The cause."`
	Suggestion string  `json:"suggestion" doc:"The remedy."`
	Docs       string  `json:"docs" doc:"The page of the manual that explains the code."`
	Retryable  bool    `json:"retryable" doc:"For a request: sending it again may succeed. In a job: it is safe to submit again under a new id."`
	Details    Details `json:"details"`
}

// Details are the parts of an error that a program can act on.
type Details struct {
	Field       string     `json:"field,omitempty"`
	Line        int64      `json:"line,omitempty" doc:"The row of a batch that the field is in."`
	ID          string     `json:"id,omitempty" doc:"The id that was generated for a job that may have been accepted."`
	Limit       float64    `json:"limit,omitempty"`
	RetryAfterS float64    `json:"retry_after_s,omitempty"`
	Rule        string     `json:"rule,omitempty" doc:"The operator's rule or quota that refused the request."`
	Scope       string     `json:"scope,omitempty" doc:"The scope that the token lacks."`
	Capability  Capability `json:"capability,omitempty" doc:"What the template or its runtime does not offer."`
}

// ErrorBody is the body of every HTTP reply that is not a success.
type ErrorBody struct {
	Error *Error `json:"error"`
}

// NewError returns an error with the catalogue's suggestion for its code.
func NewError(code Code, format string, args ...any) *Error {
	entry := lookup(code)
	return &Error{
		Code:       code,
		Message:    strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"),
		Suggestion: entry.Suggestion,
		Docs:       "docs/errors.md#" + string(code),
		Retryable:  entry.Retryable,
	}
}

// Invalid returns an invalid_request error whose message starts with the field.
func Invalid(field, format string, args ...any) *Error {
	return NewError(CodeInvalidRequest, "%s %s", field, fmt.Sprintf(format, args...)).At(field)
}

// Exceeded returns a limit_exceeded error whose message starts with the field.
func Exceeded(field string, limit float64, format string, args ...any) *Error {
	return NewError(CodeLimitExceeded, "%s %s", field, fmt.Sprintf(format, args...)).At(field).Limit(limit)
}

// At names the field at fault and returns e.
func (e *Error) At(field string) *Error {
	e.Details.Field = field
	return e
}

// Limit states the limit that was passed and returns e.
func (e *Error) Limit(limit float64) *Error {
	e.Details.Limit = limit
	return e
}

// Suggest replaces the suggestion and returns e.
func (e *Error) Suggest(format string, args ...any) *Error {
	e.Suggestion = fmt.Sprintf(format, args...)
	return e
}

// RetryAfter states when to try again and returns e.
func (e *Error) RetryAfter(d time.Duration) *Error {
	e.Details.RetryAfterS = d.Seconds()
	return e
}

// HTTPStatus returns the status of a reply that carries e.
func (e *Error) HTTPStatus() int {
	if status := lookup(e.Code).HTTPStatus; status != 0 {
		return status
	}
	return http.StatusInternalServerError
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s (%s). %s", e.Message, e.Code, e.Suggestion)
}

// Quote quotes a caller's text for a message, and shortens it if it is long.
func Quote(s string) string {
	const most = 120
	if len(s) <= most {
		return strconv.Quote(s)
	}
	cut := most
	for cut > 0 && !utf8.RuneStart(s[cut]) {
		cut--
	}
	return strconv.Quote(s[:cut]) + "..."
}

func number(v float64) string {
	if v > 1e15 || v < -1e15 {
		return strconv.FormatFloat(v, 'g', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}

// Under puts a prefix before the field at fault, with which the message starts, and returns e.
func (e *Error) Under(prefix string) *Error {
	e.Message, e.Details.Field = prefix+e.Message, prefix+e.Details.Field
	return e
}
