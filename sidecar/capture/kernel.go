package capture

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// The library waits for an answer to each message, and a refused batch gets only one.
	kernelTimeout = 10 * time.Second
	// bufferSize holds a transaction of maxSettings, and its answers.
	bufferSize = 16 << 20

	explicitMode = "or use the explicit mode, which needs no firewall: annotate the WorkloadGroup with sidecar.istio.io/interceptionMode: NONE"
)

// Check reports whether this process can program the kernel's nftables. It changes nothing.
func Check() error {
	_, err := ownTables(connect())
	return explain(err)
}

// Remove undoes all that Keep did. Where nftables is out of reach, the agent cannot have made any.
// Another agent's rules stay.
func Remove(stateDir string) error {
	if CheckAlone(stateDir) != nil {
		return nil //nolint:nilerr // This agent has none.
	}
	conn := connect()
	tables, err := ownTables(conn)
	if errors.Is(err, unix.EPERM) || unsupported(err) {
		return nil
	}
	if err == nil {
		for _, table := range tables {
			drop(conn, table)
		}
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("cannot remove the capture rules: %w; delete the nftables tables named %s", err, tableName)
	}
	if err := removeSource(); err != nil {
		return fmt.Errorf("cannot remove the sidecar's source address: %w; run `ip address del ::6/128 dev lo`", err)
	}
	return nil
}

// connect returns a connection that opens a socket for each call.
func connect() *nftables.Conn {
	conn, _ := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error { // Only a lasting connection can fail.
		return errors.Join(socket.SetDeadline(time.Now().Add(kernelTimeout)), socket.SetReadBuffer(bufferSize), socket.SetWriteBuffer(bufferSize))
	}))
	return conn
}

func unsupported(err error) bool {
	return slices.ContainsFunc([]error{unix.EPROTONOSUPPORT, unix.EAFNOSUPPORT, unix.EOPNOTSUPP, unix.EINVAL, unix.ENOENT},
		func(errno error) bool { return errors.Is(err, errno) })
}

// explain names what the host lacks.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPERM):
		return errors.New("cannot capture traffic: the agent lacks the capability CAP_NET_ADMIN; run it as root with that capability, " + explicitMode)
	case unsupported(err):
		return errors.New("cannot capture traffic: the kernel has no nftables with NAT; on Linux 4.18 or later, load the modules nf_tables, nft_chain_nat, nft_nat, nft_redir, nft_reject_ipv4, nft_reject_ipv6, nft_fib_ipv4 and nft_fib_ipv6, " + explicitMode)
	}
	return fmt.Errorf("cannot capture traffic: %w", err)
}

func ownTables(conn *nftables.Conn) ([]*nftables.Table, error) {
	tables, err := conn.ListTables()
	return slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != tableName }), err
}

// drop adds the table first, since deleting one that is absent would fail the transaction.
func drop(conn *nftables.Conn, table *nftables.Table) {
	conn.DelTable(conn.AddTable(&nftables.Table{Family: table.Family, Name: table.Name}))
}

// ruleset holds the chains of the agent's table in each family.
type ruleset map[family][]chain

// write replaces every table in one transaction: all of it takes effect, or none.
func write(conn *nftables.Conn, tables ruleset) error {
	for _, f := range []family{ipv4(), ipv6()} {
		if chains, wanted := tables[f]; wanted {
			replace(conn, f.table(), chains)
		}
	}
	return conn.Flush()
}

func replace(conn *nftables.Conn, table *nftables.Table, chains []chain) {
	drop(conn, table)
	conn.AddTable(table)
	for _, c := range chains {
		added := &nftables.Chain{Table: table, Name: c.name}
		if c.hook != (hook{}) {
			added.Type, added.Hooknum, added.Priority = c.hook.kind, &c.hook.number, &c.hook.priority
		}
		conn.AddChain(added)
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: r})
		}
	}
}

// read returns the agent's tables as the kernel has them, and every chain of other software.
func read(conn *nftables.Conn, families []family, owner string) (own ruleset, foreign []*nftables.Chain, err error) {
	tables, err := ownTables(conn)
	if err != nil {
		return nil, nil, err
	}
	chains, err := conn.ListChains()
	if err == nil {
		err = otherOwner(chains, owner)
	}
	if err != nil {
		return nil, nil, err
	}
	own = ruleset{}
	for _, c := range chains {
		if c.Table.Name != tableName {
			foreign = append(foreign, c)
			continue
		}
		// A table with a flag, such as dormant, is not the one that the agent made.
		i := slices.IndexFunc(families, func(f family) bool { return f.id == c.Table.Family })
		if i < 0 || slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Family == c.Table.Family && t.Flags != 0 }) {
			continue
		}
		if found, ok := readChain(conn, c); ok {
			own[families[i]] = append(own[families[i]], found)
		}
	}
	return own, foreign, nil
}

// readChain fails if a chain has just been deleted, or holds a stranger's rule. Either way it is not the agent's.
func readChain(conn *nftables.Conn, c *nftables.Chain) (found chain, ok bool) {
	rules, err := conn.GetRules(c.Table, c)
	found = chain{name: c.Name, hook: hookOf(c)}
	for _, r := range rules {
		found.rules = append(found.rules, r.Exprs)
	}
	return found, err == nil
}

func hookOf(c *nftables.Chain) hook {
	if c.Hooknum == nil || c.Priority == nil {
		return hook{}
	}
	return hook{kind: c.Type, number: *c.Hooknum, priority: *c.Priority, drops: c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop}
}

// matches reports whether the kernel's tables are the wanted ones, apart from their counts.
func (tables ruleset) matches(wanted ruleset) bool {
	sameStep := func(a, b expr.Any) bool {
		_, aCounts := a.(*expr.Counter)
		_, bCounts := b.(*expr.Counter)
		return aCounts && bCounts || reflect.DeepEqual(a, b)
	}
	sameRule := func(a, b rule) bool { return slices.EqualFunc(a, b, sameStep) }
	for f, chains := range wanted {
		if !slices.EqualFunc(tables[f], chains, func(a, b chain) bool {
			return a.name == b.name && a.hook == b.hook && slices.EqualFunc(a.rules, b.rules, sameRule)
		}) {
			return false
		}
	}
	return true
}

// packets sums the count of one rule over the families.
func (tables ruleset) packets(chainName string, index int) (total uint64) {
	for _, chains := range tables {
		for _, c := range chains {
			if c.name != chainName || index >= len(c.rules) {
				continue
			}
			for _, step := range c.rules[index] {
				if counter, ok := step.(*expr.Counter); ok {
					total += counter.Packets
				}
			}
		}
	}
	return total
}
