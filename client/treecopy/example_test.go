package treecopy_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/client/treecopy"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A folder goes into a session, and what a job makes of it comes back.
func Example() {
	ctx := context.Background()
	c, err := client.FromEnv()
	check(err)
	defer c.Close()
	session, err := c.AcquireSession(ctx, api.SessionRequest{})
	check(err)
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	check(os.WriteFile(filepath.Join(dir, "words.txt"), []byte("pear\napple\n"), 0o644))
	check(os.WriteFile(filepath.Join(dir, "debug.log"), nil, 0o644))

	local := treecopy.Place{Path: dir}
	check(treecopy.Copy(ctx, c, local, treecopy.Place{Session: session.ID, Path: "src"}, treecopy.Options{
		Exclude: "*.log",
		OnPath:  func(at treecopy.Place, cause *api.Error) { fmt.Println(at.Path, "saved:", cause == nil) },
	}))
	_, err = c.Run(ctx, api.JobRequest{Session: session.ID, Shell: new("sort src/words.txt > sorted.txt")})
	check(err)
	check(treecopy.Copy(ctx, c, treecopy.Place{Session: session.ID, Path: "sorted.txt"}, local, treecopy.Options{}))

	sorted, err := os.ReadFile(filepath.Join(dir, "sorted.txt"))
	check(err)
	fmt.Print(string(sorted))
	_, err = c.DeleteSession(ctx, session.ID)
	check(err)
	// Output:
	// src saved: true
	// src/words.txt saved: true
	// apple
	// pear
}
