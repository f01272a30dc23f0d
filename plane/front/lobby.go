package front

import (
	"container/list"
	"sync"
)

// Lobby bounds the peers that have not proved themselves. When it is full the
// one that has waited longest must leave, so that idlers cannot keep out a
// host that answers promptly.
type Lobby struct {
	size int

	mu      sync.Mutex
	waiting list.List
}

// NewLobby returns a lobby for a number of peers.
func NewLobby(size int) *Lobby { return &Lobby{size: size} }

// Enter adds a peer. Its expel is called if room is needed before it calls leave.
func (l *Lobby) Enter(expel func()) (leave func()) {
	l.mu.Lock()
	entry := l.waiting.PushBack(expel)
	var oldest func()
	if l.waiting.Len() > l.size {
		oldest, _ = l.waiting.Remove(l.waiting.Front()).(func())
	}
	l.mu.Unlock()
	if oldest != nil {
		oldest()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(entry)
	}
}
