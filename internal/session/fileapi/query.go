//go:build linux

package fileapi

import (
	"cmp"
	"math"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
)

// query reads parameters, and keeps the first refusal.
type query struct {
	values  url.Values
	refusal error
}

func (q *query) refuse(refusal *api.Error) {
	if q.refusal == nil && refusal != nil {
		q.refusal = refusal
	}
}

// path reads a path, which is needed unless absent is given.
func (q *query) path(name, absent string) string {
	value := cmp.Or(q.values.Get(name), absent)
	q.refuse(api.ValidatePath(name, value))
	if top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(value), "/"), "/"); path.IsAbs(value) && (top == "dev" || top == "proc" || top == "sys") {
		q.refuse(api.NewError(api.CodeUnsafePath, "%s: file calls do not reach /%s", api.Quote(value), top).At(name))
	}
	return value
}

// file reads the path of a file that is to be written.
func (q *query) file() string {
	value := q.path("path", "")
	if strings.HasSuffix(value, "/") {
		q.refuse(api.NewError(api.CodeIsADirectory, "%s names a folder", api.Quote(value)).At("path").Suggest("Name a file. Its folders are made for it."))
	}
	return value
}

// filter reads an optional glob that is held against paths below the call's own.
func (q *query) filter(name string) string {
	value := q.values.Get(name)
	if value != "" {
		q.refuse(api.ValidateGlob(name, value))
	}
	if path.IsAbs(value) {
		q.refuse(api.Invalid(name, "is absolute").Suggest(`Give the folder as path, and a glob that starts there, such as "src/**/*.py".`))
	}
	return value
}

func (q *query) number(name string, least, most int64) int64 {
	text := q.values.Get(name)
	if text == "" {
		return 0
	}
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil:
		q.refuse(api.Invalid(name, "is %s", api.Quote(text)).Suggest("Give a whole number, or leave it out."))
	case n < least:
		q.refuse(api.Invalid(name, "is %d", n).Suggest("Give at least %d, or leave it out.", least))
	case n > most:
		q.refuse(api.Exceeded(name, float64(most), "is %d, above the limit of %d", n, most))
	}
	return n
}

// count reads a number above 0, and returns 0 if it is absent.
func (q *query) count(name string) int64 { return q.number(name, 1, math.MaxInt64) }

func (q *query) flag(name string) bool {
	text := cmp.Or(q.values.Get(name), "false")
	value, err := strconv.ParseBool(text)
	if err != nil {
		q.refuse(api.Invalid(name, "is %s", api.Quote(text)).Suggest("Use true or false."))
	}
	return value
}

func (q *query) mode() *uint32 {
	text := q.values.Get("mode")
	if text == "" {
		return nil
	}
	bits, ok := api.File{Mode: text}.Permissions()
	if !ok {
		q.refuse(api.Invalid("mode", "is %s", api.Quote(text)).Suggest("Give octal permission bits up to 0777, such as 0755."))
	}
	return &bits
}

func (q *query) search() api.FileSearch {
	return api.FileSearch{Path: q.path("path", "."), Exclude: q.filter("exclude"), Limit: int(q.number("limit", 1, api.MaxFileResults))}
}
