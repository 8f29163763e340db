package treecopy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

// planCopy returns the folder that takes the entries and, if the source is one file, its name there.
func planCopy(ctx context.Context, c *client.Client, from, to Place) (folder Place, fileName string, _ error) {
	source, err := fileType(ctx, c, from)
	if err != nil {
		return Place{}, "", err
	}
	if source == api.TypeOther {
		return Place{}, "", &SpecialFileError{Place: from, IsSource: true}
	}
	existing, err := fileTypeIfAny(ctx, c, to)
	if err != nil {
		return Place{}, "", err
	}
	base := path.Base(from.Path)
	goesInside := existing == api.TypeDirectory || strings.HasSuffix(to.Path, "/")
	if goesInside && base != ".." {
		to.Path = path.Join(to.Path, base)
		existing, err = fileTypeIfAny(ctx, c, to)
		if err != nil {
			return Place{}, "", err
		}
	}
	switch {
	case existing == api.TypeOther:
		return Place{}, "", &SpecialFileError{Place: to}
	case existing != "" && existing != source:
		return Place{}, "", fmt.Errorf("%s is a %s, so the %s %s cannot take its place", to, existing, source, from)
	case source == api.TypeFile:
		return Place{to.Session, path.Dir(to.Path)}, path.Base(to.Path), nil
	case from.Session == to.Session:
		return to, "", refuseNesting(ctx, c, from, to)
	}
	return to, "", nil
}

// fileType returns the type of what is at a place. It follows links.
func fileType(ctx context.Context, c *client.Client, p Place) (api.FileType, error) {
	if p.Session != "" {
		info, err := c.Files(p.Session).Stat(ctx, p.Path)
		if err != nil {
			return "", err
		}
		return info.Type, nil
	}
	info, err := os.Stat(p.String())
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", localError(p.String(), err)
	case err != nil:
		return "", err
	case info.IsDir():
		return api.TypeDirectory, nil
	case info.Mode().IsRegular():
		return api.TypeFile, nil
	}
	return api.TypeOther, nil
}

// fileTypeIfAny is fileType, but returns "" if nothing is there.
func fileTypeIfAny(ctx context.Context, c *client.Client, p Place) (api.FileType, error) {
	kind, err := fileType(ctx, c, p)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeFileNotFound {
		return "", nil
	}
	return kind, err
}

// refuseNesting stops a copy that would go on to copy its own result.
func refuseNesting(ctx context.Context, c *client.Client, from, to Place) error {
	session, err := c.GetSession(ctx, from.Session)
	if err != nil {
		return err
	}
	absoluteFolder := func(name string) string {
		if !path.IsAbs(name) {
			name = session.Workdir + "/" + name
		}
		return strings.TrimSuffix(path.Clean(name), "/") + "/"
	}
	if strings.HasPrefix(absoluteFolder(to.Path), absoluteFolder(from.Path)) {
		return fmt.Errorf("%s cannot be copied into itself", from)
	}
	return nil
}
