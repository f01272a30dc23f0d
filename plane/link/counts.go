package link

import "sync"

// hostCounts limits how many streams of a kind one host has open.
type hostCounts struct {
	mu   sync.Mutex
	open map[[2]string]int
}

// within runs a stream unless the host is at its limit.
func (c *hostCounts) within(kind, host string, limit int, run func() error) error {
	key := [2]string{kind, host}
	defer c.add(key, -1)
	if c.add(key, 1) > limit {
		return busy("the host already has %d %s streams, which is the limit", limit, kind)
	}
	return run()
}

func (c *hostCounts) add(key [2]string, change int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[[2]string]int{}
	}
	count := c.open[key] + change
	c.open[key] = count
	if count == 0 {
		delete(c.open, key)
	}
	return count
}
