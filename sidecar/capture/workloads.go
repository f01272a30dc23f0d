package capture

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// A host with several workloads captures inside each one's network namespace. It has
// one more table there, and one in its own namespace, which leads to them and keeps them apart.
const (
	workloadsTable = tableName + "-workloads"
	// LinkPrefix starts the name of the host's end of each workload's veth.
	LinkPrefix = "onboarding"
)

// PrivateRange holds the addresses of the workloads' namespaces. No other machine sees them.
func PrivateRange() netip.Prefix { return netip.MustParsePrefix("169.254.77.0/24") }

// Gateway is the host's address on each veth.
func Gateway() netip.Addr { return PrivateRange().Addr().Next() }

// Workload is what the rules must know of one of a host's several workloads.
type Workload struct {
	// Number is the last byte of its address, from 2 on.
	Number   uint8
	Forwards []Forward
	// LoopbackPorts of the host are relayed to it.
	LoopbackPorts []uint16
	AllowMetadata bool
}

// Forward leads from a port of the host to one of a workload.
type Forward struct {
	HostPort uint16 `json:"hostPort"`
	Port     uint16 `json:"port"`
}

// Address is that of the workload's namespace.
func (w Workload) Address() netip.Addr {
	address := PrivateRange().Addr().As4()
	address[3] = w.Number
	return netip.AddrFrom4(address)
}

// Link is the name of the host's end of the workload's veth.
func (w Workload) Link() string { return fmt.Sprint(LinkPrefix, w.Number) }

// forbidden returns the ranges that a workload may not dial. A cloud's metadata service would give it the host's proof.
func (w Workload) forbidden() []netip.Prefix {
	if w.AllowMetadata {
		return []netip.Prefix{PrivateRange()}
	}
	// The last two are Azure's and Alibaba's.
	return []netip.Prefix{netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("168.63.129.16/32"), netip.MustParsePrefix("100.100.100.200/32")}
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func filterHook(number *nftables.ChainHook, priority nftables.ChainPriority) hook {
	return hook{kind: nftables.ChainTypeFilter, number: *number, priority: priority}
}

func discard() rule { return rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// tracked matches a connection that has any of some bits in its state or its status.
func tracked(key expr.CtKey, bits uint32) rule {
	return rule{&expr.Ct{Key: key, Register: 1}, mask(native(bits)), &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: native(0)}}
}

func established() rule {
	return tracked(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
}

func newWorkloadsTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyIPv4, Name: workloadsTable}
}

// keepTable gives the caller's network namespace a workloads table with some chains. It returns what was there, which is nil if that differed.
func keepTable(chains []chain) (ruleset, error) {
	conn, f, found := connect(), ipv4(), ruleset{}
	tables, tablesErr := conn.ListTablesOfFamily(f.id)
	all, chainsErr := conn.ListChainsOfTableFamily(f.id)
	dormant := slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == workloadsTable && t.Flags != 0 })
	for _, c := range all {
		if c.Table.Name == workloadsTable && !dormant {
			read, ok := readChain(conn, c)
			// Once flushed, this chain can be read, and so differs.
			if !ok && c.Name == chainNeighbours {
				read.rules = neighbourRules()
			}
			found[f] = append(found[f], read)
		}
	}
	if tablesErr == nil && chainsErr == nil && found.matches(ruleset{f: chains}) {
		return found, nil
	}
	replace(conn, newWorkloadsTable(), chains)
	if err := conn.Flush(); err != nil {
		return nil, fmt.Errorf("cannot write the nftables table %s: %w; the kernel needs nftables with NAT, and the modules nft_ct and nft_masq",
			workloadsTable, err)
	}
	return nil, nil
}
