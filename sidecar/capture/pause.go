package capture

import (
	"encoding/binary"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// LongestPause is when the kernel ends a pause by itself, should the agent die during one.
const LongestPause = 2 * time.Second

func pauseTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: "onboarding-swap"}
}

// Pause drops the first packet of each new connection to some ports, until Resume. Callers send it again a second later.
func Pause(ports []uint16) error {
	conn := connect()
	drop(conn, pauseTable())
	table := conn.AddTable(pauseTable())
	set := &nftables.Set{Table: table, Name: "paused", KeyType: nftables.TypeInetService, HasTimeout: true, Timeout: LongestPause}
	var elements []nftables.SetElement
	for _, port := range sortedSet(ports) {
		elements = append(elements, nftables.SetElement{Key: binary.BigEndian.AppendUint16(nil, port), Timeout: LongestPause})
	}
	if err := conn.AddSet(set, elements); err != nil {
		return err
	}
	chain := conn.AddChain(&nftables.Chain{Table: table, Name: "input", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: when(isTCP(), opening(expr.CmpOpEq), rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
		&expr.Verdict{Kind: expr.VerdictDrop},
	})})
	return conn.Flush()
}

// Resume removes what Pause made, if anything.
func Resume() error {
	conn := connect()
	drop(conn, pauseTable())
	return conn.Flush()
}
