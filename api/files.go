package api

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// maxSegmentBytes is the longest file name that Linux file systems take.
const maxSegmentBytes = 255

// Permissions returns the file's mode bits, and whether Mode is well formed.
func (f File) Permissions() (uint32, bool) {
	if f.Mode == "" {
		return 0o644, true
	}
	bits, err := strconv.ParseUint(f.Mode, 8, 32)
	return uint32(bits), err == nil && bits <= 0o777
}

// FileField names the entry of files for a path, as errors do.
func FileField(name string) string { return entry("files", name) }

// ValidatePath checks a path inside a cell.
func ValidatePath(field, p string) *Error { return validatePath(field, p, maxSegmentBytes) }

func validatePath(field, p string, longestName int) *Error {
	if p == "" {
		return Invalid(field, "is an empty path").Suggest("Give a name, such as \"main.py\".")
	}
	if err := noNUL(field, p); err != nil {
		return err
	}
	if err := tooLong(field, len(p), MaxPathBytes); err != nil {
		return err
	}
	for segment := range strings.SplitSeq(p, "/") {
		if segment == ".." {
			return Invalid(field, `contains ".."`).Suggest("Write the path without \"..\". Absolute paths are allowed.")
		}
		if len(segment) > longestName {
			return Exceeded(field, float64(longestName), "has a name of %d bytes, above the limit of %d", len(segment), longestName)
		}
	}
	return nil
}

func (r *JobRequest) validateFiles() *Error { return validateFiles(r.Files) }

func validateFiles(files map[string]File) *Error {
	if len(files) > MaxFiles {
		return Exceeded("files", MaxFiles, "has %d entries, above the limit of %d", len(files), MaxFiles).
			Suggest("Send them as one archive, and unpack it in the job.")
	}
	byCleanPath := make(map[string]string, len(files))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := files[name].validate(name); err != nil {
			return err
		}
		clean := path.Clean(name)
		if other, taken := byCleanPath[clean]; taken {
			return Invalid(FileField(name), "is the same file as %s", Quote(other)).Suggest("Keep one of the two.")
		}
		byCleanPath[clean] = name
	}
	return refuseFilesInside(files, byCleanPath)
}

// refuseFilesInside refuses a file that has one of the clean paths in taken as its folder.
func refuseFilesInside[V any](files map[string]File, taken map[string]V) *Error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		clean := path.Clean(name)
		for end := strings.LastIndexByte(clean, '/'); end > 0; end = strings.LastIndexByte(clean[:end], '/') {
			if _, isFile := taken[clean[:end]]; isFile {
				return Invalid(FileField(name), "lies inside %s, which is a file", Quote(clean[:end])).Suggest("Rename one of the two.")
			}
		}
	}
	return nil
}

func (f File) validate(name string) *Error {
	field := FileField(name)
	if err := ValidatePath(field, name); err != nil {
		return err
	}
	if strings.HasSuffix(name, "/") || path.Base(name) == "." {
		return Invalid(field, "names a folder").Suggest("Name a file. Its folders are made for it.")
	}
	if n := count(f.Text != nil, f.Base64 != nil, f.Blob != ""); n != 1 {
		return Invalid(field, "needs exactly one of text, base64 and blob, and has %d", n).
			Suggest(`Write it as {"text": "content"}.`)
	}
	if _, ok := f.Permissions(); !ok {
		return Invalid(field+".mode", "is %s", Quote(f.Mode)).Suggest(`Give octal permission bits up to "0777", such as "0755".`)
	}
	if f.Blob != "" {
		return ValidateDigest(field+".blob", f.Blob)
	}
	return nil
}
