//go:build linux

// Command image prints the path of each named built-in template's image, which it builds if it must.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
)

func main() {
	templates, err := template.Load("")
	if err != nil {
		log.Fatal(err)
	}
	var builds sync.WaitGroup
	for _, name := range os.Args[1:] {
		t, found := templates[name]
		if !found {
			log.Fatalf("there is no built-in template %q", name)
		}
		builds.Go(func() {
			path, err := image.Build(context.Background(), t.Source.Packages, image.DefaultCacheDir(), slog.Default())
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(path)
		})
	}
	builds.Wait()
}
