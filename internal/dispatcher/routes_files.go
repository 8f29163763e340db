package dispatcher

import (
	"net/http"

	"github.com/sandq/sandq/api"
)

const tarArchive mediaType = "application/x-tar"

// fileRoutes are answered by the session's worker. Paths travel in the query, where any bytes can be escaped.
func fileRoutes() []route {
	text := func(name, doc string) param { return param{inQuery, name, "string", doc} }
	number := func(name, doc string) param { return param{inQuery, name, "integer", doc} }
	flag := func(name, doc string) param { return param{inQuery, name, "boolean", doc} }
	var (
		path    = text("path", "Required. A relative path starts at the session's working folder.")
		folder  = text("path", "Where to start. Default: the session's working folder.")
		exclude = text("exclude", "A glob of what to leave out, such as {.git,node_modules}. One without a slash matches names at any depth.")
		limit   = number("limit", "The most results, up to 10000. Default: 1000.")
	)
	routes := []route{
		{
			method: get, id: "readFile", reply: rawBytes,
			summary: "Read a file or a part of it. The headers Sandq-File-Size, Sandq-File-Offset and Sandq-File-Mode describe it",
			params: []param{
				path, number("offset", "The first byte, from 0. A negative one counts from the end."), number("length", "The most bytes to return."),
				number("first_line", "The first line, from 1. Not with offset or length."), number("lines", "The most lines to return."),
				number("max_bytes", "Refuse with file_too_large if the part has more bytes."),
			},
		},
		{
			method: put, id: "writeFile", summary: "Write a file all at once, and make its folders", body: rawBytes, reply: api.FileInfo{},
			params: []param{path, text("mode", "Permission bits in octal. Default: those that the file has, or 0644.")},
		},
		{
			method: http.MethodDelete, id: "removeFile", summary: "Remove a file, a link or a folder", reply: api.FileInfo{},
			params: []param{path, flag("recursive", "Remove a folder with all that is in it.")},
		},
		{
			method: post, path: "/append", id: "appendToFile", summary: "Add to the end of a file, which is made if it is missing",
			params: []param{path}, body: rawBytes, reply: api.FileInfo{},
		},
		{
			method: post, path: "/mkdir", id: "makeDirectory", summary: "Make a folder and its parents, unless it exists", reply: api.FileInfo{},
			params: []param{path, text("mode", "Permission bits in octal. Default: 0755.")},
		},
		{
			method: post, path: "/move", id: "moveFile", summary: "Give a file or a folder a new path", reply: api.FileInfo{},
			params: []param{path, text("to", "Required. The new path, whose folders are made."), flag("overwrite", "Replace a file or an empty folder that is there.")},
		},
		{
			method: get, path: "/stat", id: "statFile", summary: "Describe a file", reply: api.FileInfo{},
			params: []param{path, flag("follow", "Describe what a link leads to.")},
		},
		{
			method: get, path: "/list", id: "listFiles", summary: "List a folder", reply: api.FileList{},
			params: []param{folder, number("depth", "How many levels. Default: 1."), exclude, limit},
		},
		{
			method: get, path: "/glob", id: "globFiles", summary: "Find files and folders by their paths", reply: api.FileList{},
			params: []param{text("pattern", "Required. A glob, in which ** stands for any number of folders."), folder, exclude, limit},
		},
		{
			method: get, path: "/grep", id: "grepFiles", summary: "Find lines in a file, or in the files below a folder", reply: api.GrepResult{},
			params: []param{
				text("pattern", "Required. The text to find."), flag("regex", "The pattern is a regular expression in RE2's syntax."),
				flag("ignore_case", "Ignore the case of letters."), folder,
				text("glob", "Only files that match, such as src/**/*.py. One without a slash matches names at any depth."), exclude, limit,
			},
		},
		{
			method: get, path: "/tar", id: "readTree", summary: "Read a folder or a file as a tar archive", reply: tarArchive,
			params: []param{
				folder, exclude, number("max_bytes", "The most content of all files together. A file beyond that is a failure."),
				flag("keep_going", "Note each failure in a global header SANDQ.failure, as a FileFailure, instead of ending."),
			},
		},
		{
			method: put, path: "/tar", id: "writeTree", summary: "Save a tar archive, plain or gzipped, below a folder", body: tarArchive, reply: api.TreeReport{},
			params: []param{text("path", "The folder, which is made if it is missing. Default: the session's working folder.")},
		},
	}
	for i := range routes {
		r := &routes[i]
		r.path, r.handle = "/v1/sessions/{id}/files"+r.path, (*call).proxySession
		r.params = append(r.params, param{inPath, "id", "string", "The session's id."})
	}
	return routes
}
