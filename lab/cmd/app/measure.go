package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"mesh.internal/onboarding/lab/report"
)

func keptAlive() *http.Client {
	return &http.Client{Timeout: report.CallTimeout, Transport: &http.Transport{}}
}

func get(client *http.Client, address string) error {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+address, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s answered %s", address, response.Status)
}

func await(address string) {
	client := keptAlive()
	for get(client, address) != nil {
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Println(time.Now().UnixMilli())
}

// measure fails if any call does, since a failure is quicker than an answer.
func measure(address, connections, duration string) error {
	n, countErr := strconv.Atoi(connections)
	length, lengthErr := time.ParseDuration(duration)
	if err := errors.Join(countErr, lengthErr); err != nil || n < 1 {
		return errors.Join(err, errors.New("give a number of connections and a duration, such as 16 2s"))
	}
	var callers errgroup.Group
	took, start := make([][]time.Duration, n), time.Now()
	for i := range n {
		callers.Go(func() error {
			for client := keptAlive(); len(took[i]) == 0 || time.Since(start) < length; {
				began := time.Now()
				if err := get(client, address); err != nil {
					return err
				}
				took[i] = append(took[i], time.Since(began))
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		return err
	}
	elapsed, all := time.Since(start), slices.Concat(took...)
	slices.Sort(all)
	fmt.Println(all[len(all)/2].Microseconds(), int(float64(len(all))/elapsed.Seconds()))
	return nil
}
