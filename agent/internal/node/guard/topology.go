package guard

import "slices"

const openVSwitch = "openvswitch"

// isPort is false in a VRF, whose links keep their own addresses and routes.
func isPort(links []link, i int) bool {
	master := byIndex(links, links[i].Attrs().MasterIndex)
	return master >= 0 && links[master].Type() != "vrf"
}

func inOpenVSwitch(links []link, i int) bool {
	master := byIndex(links, links[i].Attrs().MasterIndex)
	return master >= 0 && links[master].Type() == openVSwitch && links[i].Type() != openVSwitch && physicalWithout(links, i, openVSwitch)
}

func parentOf(links []link, i int) int {
	if links[i].Attrs().NetNsID >= 0 {
		return -1
	}
	return byIndex(links, links[i].Attrs().ParentIndex)
}

// physical reports whether a link is a NIC, or is built on one.
func physical(links []link, i int) bool { return physicalWithout(links, i, "") }

// physicalWithout follows no link of one kind.
func physicalWithout(links []link, i int, kind string) bool {
	switch l := links[i]; l.Type() {
	case kind:
	case "device", "ipoib", "dsa":
		return true
	case "vlan", "macvlan", "ipvlan":
		parent := parentOf(links, i)
		return parent >= 0 && physicalWithout(links, parent, kind)
	case "bond", "team", "bridge":
		for port := range links {
			if links[port].Attrs().MasterIndex == l.Attrs().Index && physicalWithout(links, port, kind) {
				return true
			}
		}
	case openVSwitch:
		for port := range links {
			if inOpenVSwitch(links, port) {
				return true
			}
		}
	}
	return false
}

func byIndex(links []link, index int) int {
	return slices.IndexFunc(links, func(l link) bool { return l.Attrs().Index == index })
}
