package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/hostfs"
)

// An input goes inside the job while it and the total so far are this small, and
// otherwise as a blob.
const (
	maxInline      = 256 << 10
	maxInlineTotal = 8 << 20
)

// inputs turns local files into a job's files and stdin.
type inputs struct {
	client  *client.Client
	inlined int
}

// attach fills in the job's files and its stdin, which is a path, "-" or empty.
func (in *inputs) attach(ctx context.Context, job *api.JobRequest, specs []string, stdinPath string, stdin io.Reader) (err error) {
	if job.Files, err = in.loadFiles(ctx, "--file", specs); err != nil {
		return err
	}
	var file api.File
	if stdinPath == "-" {
		file, err = in.load(ctx, stdin)
	} else if stdinPath != "" {
		file, err = in.loadPath(ctx, stdinPath)
	}
	if err != nil {
		return fmt.Errorf("the job's stdin: %w", err)
	}
	job.StdinBase64, job.StdinBlob = file.Base64, file.Blob
	return nil
}

// loadFiles returns the files that the values of a flag name.
func (in *inputs) loadFiles(ctx context.Context, flag string, specs []string) (map[string]api.File, error) {
	sources := map[string]string{}
	for _, spec := range specs {
		if err := findFiles(spec, sources); err != nil {
			return nil, fmt.Errorf("%s %s: %w", flag, spec, err)
		}
	}
	files := map[string]api.File{}
	for dest, source := range sources {
		file, err := in.loadPath(ctx, source)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", flag, source, err)
		}
		files[dest] = file
	}
	return files, nil
}

// findFiles adds the files that one --file names to sources, by their path in the job.
func findFiles(spec string, sources map[string]string) error {
	dest, source, named := strings.Cut(spec, "=")
	if !named {
		dest, source = filepath.Base(spec), spec
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := api.ValidatePath("the destination", dest); err != nil {
		return err.Suggest("Write DEST=SOURCE, with no \"..\" in DEST.")
	}
	add := func(dest, source string) error {
		if other, taken := sources[dest]; taken {
			return fmt.Errorf("%s and %s would both become %s: name one with DEST=SOURCE", other, source, dest)
		}
		if len(sources) == api.MaxFiles {
			return fmt.Errorf("a job takes at most %d files: send an archive, and unpack it in the job", api.MaxFiles)
		}
		sources[dest] = source
		return nil
	}
	if !info.IsDir() {
		if strings.HasSuffix(dest, "/") || path.Base(dest) == "." {
			dest = path.Join(dest, filepath.Base(source))
		}
		return add(path.Clean(dest), source)
	}
	return fs.WalkDir(os.DirFS(source), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case !entry.Type().IsRegular():
			// Following a link could send a file from outside the folder.
			return fmt.Errorf("%s is a link or a special file: send an archive, and unpack it in the job", filepath.Join(source, name))
		}
		return add(path.Join(dest, name), filepath.Join(source, name))
	})
}

func (in *inputs) loadPath(ctx context.Context, name string) (api.File, error) {
	f, err := os.Open(name)
	if err != nil {
		return api.File{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return api.File{}, err
	}
	if !info.Mode().IsRegular() {
		return in.load(ctx, f)
	}
	var file api.File
	if info.Size() > maxInline {
		file, err = in.upload(ctx, f, info.Size())
	} else {
		file, err = in.load(ctx, f)
	}
	file.Mode = fmt.Sprintf("%04o", info.Mode().Perm())
	return file, err
}

// load reads content of unknown length. What is too large to go inside the job
// passes through a temporary file, as its digest must be known before it is sent.
func (in *inputs) load(ctx context.Context, r io.Reader) (api.File, error) {
	head, err := io.ReadAll(io.LimitReader(r, maxInline+1))
	switch {
	case err != nil:
		return api.File{}, err
	case len(head) > maxInline:
	case in.inlined+len(head) > maxInlineTotal:
		return in.upload(ctx, bytes.NewReader(head), int64(len(head)))
	default:
		in.inlined += len(head)
		return api.File{Base64: append([]byte{}, head...)}, nil // nil would mean no content
	}
	spool, err := hostfs.NamelessFile()
	if err != nil {
		return api.File{}, err
	}
	defer spool.Close()
	size, err := io.Copy(spool, io.MultiReader(bytes.NewReader(head), r))
	if err != nil {
		return api.File{}, err
	}
	return in.upload(ctx, spool, size)
}

func (in *inputs) upload(ctx context.Context, content io.ReaderAt, size int64) (api.File, error) {
	blob, err := in.client.UploadBlob(ctx, content, size)
	if err != nil {
		return api.File{}, err
	}
	return api.File{Blob: blob.Digest}, nil
}

// readCode reads a program from a file, or from stdin for "-".
func readCode(name string, r io.Reader) (*string, error) {
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		r = f
	}
	code, err := io.ReadAll(io.LimitReader(r, api.MaxRequestBytes+1))
	if len(code) > api.MaxRequestBytes {
		return nil, fmt.Errorf("the program is larger than %d bytes: send it with --file, and run it as a command", api.MaxRequestBytes)
	}
	return new(string(code)), err
}
