package queue

import (
	"cmp"
	"context"
	"embed"
	"io/fs"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/queue/script"
	"github.com/sandq/sandq/internal/queue/tickets"
)

//go:embed lua
var luaFiles embed.FS

// luaLibrary is what every script starts with. Package script leaves out what one does not use.
var luaLibrary = readLuaLibrary()

func readLuaLibrary() string {
	library := tickets.Library
	paths, _ := fs.Glob(luaFiles, "lua/lib/*.lua") // the pattern is valid
	for _, path := range paths {
		library += readLua(path)
	}
	return library
}

func readLua(path string) string {
	source, err := luaFiles.ReadFile(path)
	if err != nil {
		panic(err)
	}
	return string(source)
}

// loadScript returns the script in lua/NAME.lua.
func loadScript(name string) *script.Script {
	return script.New(name, luaLibrary, readLua("lua/"+name+".lua"))
}

// run runs a script. A reply of false is the error redis.Nil.
func (l *Ledger) run(ctx context.Context, s *script.Script, args script.Args) *redis.Cmd {
	cmd := s.Run(ctx, l.client, args)
	cmd.SetErr(classify(cmd.Err()))
	return cmd
}

var refusals = map[string]error{
	"unknown": ErrNotFound, "conflict": ErrConflict, "expired": ErrExpired, "closed": ErrClosed, "round": ErrRound,
	"key": ErrKeyTaken, "full": ErrSessionsFull, "unserved": ErrUnserved, "busy": ErrSessionBusy, "over": ErrSessionOver,
}

// refusal returns the error that the first word of a reply stands for, if any.
func refusal(reply []any) error {
	if text(reply, 0) == "missing" {
		return &MissingBlobError{Digest: text(reply, len(reply)-1)}
	}
	return cmp.Or(refusals[text(reply, 0)], quotaRefusal(reply))
}

// text returns item i of a reply, or "" if that is absent or nil.
func text(reply []any, i int) string {
	if i >= len(reply) {
		return ""
	}
	s, _ := reply[i].(string)
	return s
}

// texts returns a reply that is a list of strings.
func texts(reply any) []string {
	items, _ := reply.([]any)
	list := make([]string, len(items))
	for i := range items {
		list[i] = text(items, i)
	}
	return list
}
