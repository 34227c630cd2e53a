package admit

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// reconcileServing decides on the serving certificates of the nodes that a proof has admitted. Those of any other are left to others.
func (r *reconciler) reconcileServing(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) (ctrl.Result, error) {
	name, isNode := strings.CutPrefix(csr.Spec.Username, nodePrefix)
	if !isNode || len(csr.Status.Conditions) > 0 {
		return ctrl.Result{}, nil
	}
	record, err := find[api.KilnNode](ctx, r.live, "", name)
	if err != nil || record == nil || record.Spec.Identity.Instance == "" || record.Spec.Enrolled {
		return ctrl.Result{}, err
	}
	names, addresses, err := parseServing(csr.Spec)
	if err != nil {
		return r.deny(ctx, csr, record.Spec.Pool, &identity.Refusal{Message: err.Error() + "; let the kubelet make the request"})
	}
	machine, err := r.clouds.Find(ctx, record.Spec.Identity)
	if err == nil {
		err = machine.Owns(ctx, names, addresses)
	} else if errors.Is(err, identity.ErrGone) {
		err = &identity.Refusal{Message: record.Spec.Identity.Instance + " is gone; find out who holds its node's key"}
	}
	if refusal, ok := errors.AsType[*identity.Refusal](err); ok {
		return r.deny(ctx, csr, record.Spec.Pool, refusal)
	} else if err != nil {
		pool, errPool := find[api.KilnPool](ctx, r.client, "", record.Spec.Pool)
		if pool == nil {
			return ctrl.Result{}, errors.Join(err, errPool)
		}
		return r.postpone(ctx, pool, name, err)
	}
	return ctrl.Result{}, r.decide(ctx, csr, record.Spec.Pool, certificatesv1.CertificateApproved, proof.Proven,
		"the names and addresses are those of "+machine.ID)
}

func parseServing(spec certificatesv1.CertificateSigningRequestSpec) (names []string, addresses []netip.Addr, err error) {
	request, err := decode(spec, certificatesv1.UsageServerAuth)
	if err != nil {
		return nil, nil, err
	}
	if request.Subject.CommonName != spec.Username {
		return nil, nil, errors.New("the subject is another node")
	}
	if len(request.EmailAddresses)+len(request.URIs) > 0 || len(request.DNSNames)+len(request.IPAddresses) == 0 {
		return nil, nil, errors.New("the request must have DNS names or IP addresses, and no other names")
	}
	for _, ip := range request.IPAddresses {
		address, _ := netip.AddrFromSlice(ip) // x509 has checked its length
		addresses = append(addresses, address)
	}
	return request.DNSNames, addresses, nil
}
