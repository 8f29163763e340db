//go:build linux

package fileapi

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/workerrpc"
)

// heldBytes is how much of an archive is held back. Until then, a failure is still an error reply.
const heldBytes = 256 << 10

func (c *call) read() error {
	name := c.path("path", "")
	want := api.FileRange{
		Offset: c.number("offset", math.MinInt64, math.MaxInt64), Length: c.count("length"),
		FirstLine: c.count("first_line"), Lines: c.count("lines"), MaxBytes: c.count("max_bytes"),
	}
	if (want.Offset != 0 || want.Length != 0) && (want.FirstLine != 0 || want.Lines != 0) {
		c.refuse(api.Invalid("offset", "and length cannot go with first_line and lines").Suggest("Ask for bytes or for lines."))
	}
	if c.refusal != nil {
		return c.refusal
	}
	return c.files.Read(c.r.Context(), name, want, func(part runner.Part) io.Writer {
		c.setType("application/octet-stream")
		header := c.w.Header()
		header.Set("Content-Length", strconv.FormatInt(part.Length, 10))
		header.Set(api.FileSizeHeader, strconv.FormatInt(part.File.Size, 10))
		header.Set(api.FileOffsetHeader, strconv.FormatInt(part.Offset, 10))
		header.Set(api.FileModeHeader, part.File.Mode)
		header.Set("Last-Modified", part.File.Modified.Format(http.TimeFormat))
		header.Set("Cache-Control", "no-store")
		c.begun = true
		return c
	})
}

func (c *call) write() error {
	name, mode := c.file(), c.mode()
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Write(c.r.Context(), name, mode, c))
}

func (c *call) append() error {
	name := c.file()
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Append(c.r.Context(), name, c))
}

func (c *call) stat() error {
	name, follow := c.path("path", ""), c.flag("follow")
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Stat(c.r.Context(), name, follow))
}

func (c *call) mkdir() error {
	name, mode := c.path("path", ""), c.mode()
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Mkdir(c.r.Context(), name, mode))
}

func (c *call) move() error {
	name, to, overwrite := c.path("path", ""), c.path("to", ""), c.flag("overwrite")
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Move(c.r.Context(), name, to, overwrite))
}

func (c *call) remove() error {
	name, recursive := c.path("path", ""), c.flag("recursive")
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Remove(c.r.Context(), name, recursive))
}

func (c *call) list() error {
	where, depth := c.search(), cmp.Or(c.count("depth"), 1)
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.List(c.r.Context(), where, int(depth)))
}

func (c *call) glob() error {
	where, glob := c.search(), c.path("pattern", "")
	c.refuse(api.ValidateGlob("pattern", glob))
	if c.refusal != nil {
		return c.refusal
	}
	return c.reply(c.files.Glob(c.r.Context(), where, glob))
}

func (c *call) grep() error {
	grep := api.Grep{FileSearch: c.search(), Pattern: c.values.Get("pattern"), Regex: c.flag("regex"), IgnoreCase: c.flag("ignore_case"), Glob: c.filter("glob")}
	switch {
	case c.refusal != nil:
		return c.refusal
	case grep.Pattern == "":
		return api.Invalid("pattern", "is empty").Suggest("Give the text to search for.")
	case strings.Contains(grep.Pattern, "\n"):
		return api.Invalid("pattern", "has a line break, but lines are searched one at a time").Suggest("Search for one of its lines.")
	case len(grep.Pattern) > api.MaxPatternBytes:
		return api.Exceeded("pattern", api.MaxPatternBytes, "has %d bytes, above the limit of %d", len(grep.Pattern), api.MaxPatternBytes)
	}
	return c.reply(c.files.Grep(c.r.Context(), grep))
}

func (c *call) pack() error {
	name := c.path("path", ".")
	how := runner.Packing{Exclude: c.filter("exclude"), MaxBytes: c.count("max_bytes"), KeepGoing: c.flag("keep_going")}
	if c.refusal != nil {
		return c.refusal
	}
	c.setType("application/x-tar")
	held := bufio.NewWriterSize(c, heldBytes)
	if err := c.files.Pack(c.r.Context(), name, how, held); err != nil {
		return err
	}
	return held.Flush()
}

func (c *call) unpack() error {
	name := c.path("path", ".")
	if c.refusal != nil {
		return c.refusal
	}
	body := bufio.NewReaderSize(c, 64<<10)
	archive := io.Reader(body)
	start, err := body.Peek(3)
	if bytes.Equal(start, []byte("\x1f\x8b\x08")) {
		archive, err = gzip.NewReader(body)
	}
	if err != nil {
		return api.NewError(api.CodeInvalidRequest, "the body is empty, or breaks off at its start").Suggest("Send a tar archive, plain or gzipped.")
	}
	report, err := c.files.Unpack(c.r.Context(), name, archive)
	if report.Truncated {
		workerrpc.SkipRestOfBody(c.w, c.r.Request)
	} else if err == nil {
		// Padding follows an archive's end, and a checksum follows gzip's.
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return api.NewError(api.CodeInvalidRequest, "the body is damaged after the archive's last entry").
				Suggest("Send it again. The entries were saved, but may be damaged too.")
		}
	}
	return c.reply(report, err)
}
