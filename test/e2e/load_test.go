//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// runAll runs n jobs from so many clients, and fails on any refusal: nothing is retried.
func (s *stack) runAll(t *testing.T, n, clients int, request func(int) api.JobRequest) []*api.Job {
	t.Helper()
	c, err := client.New(client.Config{URL: s.url, Token: s.token, Patience: -1})
	testenv.Must(t, err)
	defer c.Close()
	jobs := make([]*api.Job, n)
	var group errgroup.Group
	group.SetLimit(clients)
	for i := range jobs {
		group.Go(func() (err error) {
			jobs[i], err = c.Run(t.Context(), request(i))
			return err
		})
	}
	testenv.Must(t, group.Wait())
	return jobs
}

func TestThousandJobsFrom128ClientsEachGetTheirOwnTail(t *testing.T) {
	jobs := shared(t).runAll(t, 1000, 128, func(i int) api.JobRequest {
		return api.JobRequest{Argv: []string{"printf", "done %s", strconv.Itoa(i)}}
	})
	for i, job := range jobs {
		expect(t, job, api.StatusSucceeded, fmt.Sprint("done ", i))
	}
}

// Jobs get the same verdicts in a crowd as singly if no more than the slots run
// at once, and waiting costs them none of their time. Both can be shown on a
// busy machine, which a limit of three times the solo time cannot.
func TestCrowdOfCPUBoundJobsNeverExceedsTheSlots(t *testing.T) {
	request := shell(`a=$EPOCHREALTIME; for ((i = 0; i < 5000; i++)); do :; done; echo $a $EPOCHREALTIME`)
	request.Limits.MemoryMB = 64 // so that only the slots hold them back
	type change struct {
		at      float64
		running int
	}
	var changes []change
	for _, job := range shared(t).runAll(t, 200, 200, func(int) api.JobRequest { return request }) {
		var from, to float64
		if _, err := fmt.Sscan(job.Stdout, &from, &to); err != nil || job.Status != api.StatusSucceeded {
			t.Fatalf("got %+v", job)
		}
		changes = append(changes, change{from, 1}, change{to, -1})
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	running, most := 0, 0
	for _, c := range changes {
		running += c.running
		most = max(most, running)
	}
	if most < 2 || most > slots {
		t.Errorf("at most %d ran at once on %d slots", most, slots)
	}
}

func TestTimeInTheQueueCountsAgainstStartWithinAndNotTheTimeout(t *testing.T) {
	const limit = 2 * time.Second
	s := shared(t)
	free := s.occupy(t)
	patient := s.submit(t, api.JobRequest{Argv: []string{"true"}, Limits: api.Limits{TimeoutS: limit.Seconds()}})
	expired := s.run(t, api.JobRequest{Argv: []string{"true"}, StartWithinS: limit.Seconds()})
	if expired.Status != api.StatusExpired || expired.Attempts != 0 || expired.Error.Code != api.CodeStartExpired {
		t.Errorf("got %+v", expired)
	}
	free()
	if job := s.wait(t, patient); job.Status != api.StatusSucceeded || job.QueueMS < float64(limit.Milliseconds()) || job.RunMS >= job.QueueMS {
		t.Errorf("got %+v", job)
	}
}
