package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func Example() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	job, err := c.Run(context.Background(), api.JobRequest{
		Code:   new("print(6 * 7)"),
		Limits: api.Limits{TimeoutS: 10},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(job.Status, job.Stdout)
}
