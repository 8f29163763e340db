package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/jsonl"
	"github.com/sandq/sandq/internal/strictjson"
	"github.com/sandq/sandq/internal/textfile"
)

// loadCases reads a file or a folder of cases. hasChecker allows an input without an answer.
func loadCases(ctx context.Context, in *inputs, path string, hasChecker bool) (cases []api.Case, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		cases, err = casesInFolder(ctx, in, path, hasChecker)
	default:
		cases, err = casesInFile(path)
	}
	if err == nil && len(cases) == 0 {
		err = errors.New(`there is no case. Give a file with rows such as {"stdin": "1", "expected": "2"}, or a folder with 1.in and 1.ans`)
	}
	return cases, err
}

func casesInFile(path string) (cases []api.Case, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for row, err := range jsonl.Rows(file) {
		if err != nil {
			return nil, err
		}
		var one api.Case
		if refusal := strictjson.Decode(row.JSON, &one); refusal != nil {
			return nil, fmt.Errorf("line %d: %w", row.TextLine, refusal)
		}
		cases = append(cases, one)
	}
	return cases, nil
}

// casesInFolder makes a case of each NAME.in, at any depth. Its answer is NAME.ans or NAME.out,
// beside it or, if it is in a folder named "in", in the folder "out" beside that.
func casesInFolder(ctx context.Context, in *inputs, root string, hasChecker bool) (cases []api.Case, _ error) {
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		stem, isInput := strings.CutSuffix(name, ".in")
		if err != nil || entry.IsDir() || !isInput || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		if len(cases) == api.MaxCases {
			return fmt.Errorf("a job takes at most %d cases. Give a folder that has fewer", api.MaxCases)
		}
		input, err := loadCaseFile(ctx, in, filepath.Join(root, name))
		if err != nil {
			return err
		}
		one := api.Case{Name: stem, StdinBase64: input.Base64, StdinBlob: input.Blob}
		if answer := findAnswer(filepath.Join(root, stem)); answer != "" {
			err = loadAnswer(ctx, in, answer, &one)
		} else if !hasChecker {
			err = fmt.Errorf("%s has no %s.ans or %[2]s.out, so any output would pass. Add the answer, or remove the input", name, stem)
		}
		cases = append(cases, one)
		return err
	})
	return cases, err
}

// loadCaseFile gives text as UTF-8 without a byte order mark, and any other content as it is.
func loadCaseFile(ctx context.Context, in *inputs, path string) (api.File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return api.File{}, err
	}
	if text, err := textfile.Decode(data); err == nil {
		data = text
	}
	return in.load(ctx, bytes.NewReader(data))
}

func findAnswer(stem string) string {
	candidates := []string{stem + ".ans", stem + ".out"}
	if folder := filepath.Dir(stem); filepath.Base(folder) == "in" {
		candidates = append(candidates, filepath.Join(folder, "..", "out", filepath.Base(stem)+".out"))
	}
	for _, candidate := range candidates {
		if _, err := os.Stat(candidate); err == nil {
			return candidate
		}
	}
	return ""
}

func loadAnswer(ctx context.Context, in *inputs, path string, into *api.Case) error {
	answer, err := loadCaseFile(ctx, in, path)
	if err == nil && !utf8.Valid(answer.Base64) {
		answer, err = in.upload(ctx, bytes.NewReader(answer.Base64), int64(len(answer.Base64)))
	}
	into.ExpectedBlob = answer.Blob
	if answer.Blob == "" {
		into.Expected = new(string(answer.Base64))
	}
	return err
}
