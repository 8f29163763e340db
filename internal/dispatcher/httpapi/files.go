package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/workerrpc"
)

// fileRoutes are answered by the session's worker. Paths travel in the query, where any bytes can be escaped.
func (h sessionCallHandlers) fileRoutes() []router.Route {
	text := func(name, doc string) router.Param { return router.InQuery(name, "string", doc) }
	number := func(name, doc string) router.Param { return router.InQuery(name, "integer", doc) }
	flag := func(name, doc string) router.Param { return router.InQuery(name, "boolean", doc) }
	var (
		path    = text("path", "Required. A relative path starts at the session's working folder.")
		folder  = text("path", "Where to start. Default: the session's working folder.")
		exclude = text("exclude", "A glob of what to leave out, such as {.git,node_modules}. One without a slash matches names at any depth.")
		limit   = number("limit", "The most results, up to 10000. Default: 1000.")
	)
	return []router.Route{
		h.fileRoute("readFile", workerrpc.ReadFile, router.Route{
			Reply:   rawBytes,
			Summary: "Read a file or a part of it. The headers Sandq-File-Size, Sandq-File-Offset and Sandq-File-Mode describe it",
			Params: []router.Param{
				path, number("offset", "The first byte, from 0. A negative one counts from the end."), number("length", "The most bytes to return."),
				number("first_line", "The first line, from 1. Not with offset or length."), number("lines", "The most lines to return."),
				number("max_bytes", "Refuse with file_too_large if the part has more bytes."),
			},
		}),
		h.fileRoute("writeFile", workerrpc.WriteFile, router.Route{
			Summary: "Write a file all at once, and make its folders", Body: rawBytes, Reply: api.FileInfo{},
			Params: []router.Param{path, text("mode", "Permission bits in octal. Default: those that the file has, or 0644.")},
		}),
		h.fileRoute("removeFile", workerrpc.RemoveFile, router.Route{
			Summary: "Remove a file, a link or a folder", Reply: api.FileInfo{},
			Params: []router.Param{path, flag("recursive", "Remove a folder with all that is in it.")},
		}),
		h.fileRoute("appendToFile", workerrpc.AppendToFile, router.Route{
			Summary: "Add to the end of a file, which is made if it is missing",
			Params:  []router.Param{path}, Body: rawBytes, Reply: api.FileInfo{},
		}),
		h.fileRoute("makeDirectory", workerrpc.MakeDirectory, router.Route{
			Summary: "Make a folder and its parents, unless it exists", Reply: api.FileInfo{},
			Params: []router.Param{path, text("mode", "Permission bits in octal. Default: 0755.")},
		}),
		h.fileRoute("moveFile", workerrpc.MoveFile, router.Route{
			Summary: "Give a file or a folder a new path", Reply: api.FileInfo{},
			Params: []router.Param{path, text("to", "Required. The new path, whose folders are made."), flag("overwrite", "Replace a file or an empty folder that is there.")},
		}),
		h.fileRoute("statFile", workerrpc.StatFile, router.Route{
			Summary: "Describe a file", Reply: api.FileInfo{},
			Params: []router.Param{path, flag("follow", "Describe what a link leads to.")},
		}),
		h.fileRoute("listFiles", workerrpc.ListFiles, router.Route{
			Summary: "List a folder", Reply: api.FileList{},
			Params: []router.Param{folder, number("depth", "How many levels. Default: 1."), exclude, limit},
		}),
		h.fileRoute("globFiles", workerrpc.GlobFiles, router.Route{
			Summary: "Find files and folders by their paths", Reply: api.FileList{},
			Params: []router.Param{text("pattern", "Required. A glob, in which ** stands for any number of folders."), folder, exclude, limit},
		}),
		h.fileRoute("grepFiles", workerrpc.GrepFiles, router.Route{
			Summary: "Find lines in a file, or in the files below a folder", Reply: api.GrepResult{},
			Params: []router.Param{
				text("pattern", "Required. The text to find."), flag("regex", "The pattern is a regular expression in RE2's syntax."),
				flag("ignore_case", "Ignore the case of letters."), folder,
				text("glob", "Only files that match, such as src/**/*.py. One without a slash matches names at any depth."), exclude, limit,
			},
		}),
		h.fileRoute("readTree", workerrpc.ReadTree, router.Route{
			Summary: "Read a folder or a file as a tar archive", Reply: tarArchive,
			Params: []router.Param{
				folder, exclude, number("max_bytes", "The most content of all files together. A file beyond that is a failure."),
				flag("keep_going", "Note each failure in a global header SANDQ.failure, as a FileFailure, instead of ending."),
			},
		}),
		h.fileRoute("writeTree", workerrpc.WriteTree, router.Route{
			Summary: "Save a tar archive, plain or gzipped, below a folder", Body: tarArchive, Reply: api.TreeReport{},
			Params: []router.Param{text("path", "The folder, which is made if it is missing. Default: the session's working folder.")},
		}),
	}
}

// fileRoute completes the description of a file call, whose method and path are those that it has on the worker.
func (h sessionCallHandlers) fileRoute(name string, onWorker workerrpc.Route, route router.Route) router.Route {
	call := control.FileCall{Name: name, Changes: onWorker.Method != http.MethodGet}
	route.Method, route.Path, route.Op = onWorker.Method, onWorker.Path, call.Operation()
	route.Params = append(route.Params, sessionParam)
	route.Handle = func(ctx context.Context, r *router.Request) error {
		call := call
		call.Path = r.Query.Get("path")
		return closeIfRefused(r, h.calls.Files(ctx, r.Caller, r.PathValue("id"), call, h.forwardToWorker(r, onWorker)))
	}
	return route
}
