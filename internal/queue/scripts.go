package queue

import (
	"context"
	"embed"
	"io/fs"
	"time"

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
func run(ctx context.Context, client connection, s *script.Script, args script.Args) *redis.Cmd {
	cmd := script.Run(ctx, redisOf(client), s, args)
	cmd.SetErr(classify(cmd.Err()))
	return cmd
}

// runUntilDone repeats a script for as long as it says that there is more to do.
func runUntilDone(ctx context.Context, client connection, s *script.Script, args script.Args) error {
	for {
		more, err := run(ctx, client, s, args).Bool()
		if err != nil || !more {
			return err
		}
	}
}

var leaseDueScript = loadScript("lease_due")

// leaseDue returns some due members of a sorted set, which no other caller gets until the lease is over.
func leaseDue(ctx context.Context, client connection, key string, lease time.Duration) ([]string, error) {
	return run(ctx, client, leaseDueScript, script.Args{"key": key, "lease_us": lease.Microseconds()}).StringSlice()
}
