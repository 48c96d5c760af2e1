package simulate

import (
	"math"
	"math/rand/v2"

	"github.com/perch-delivery/perch/analysis"
)

// heavyClients is how many of the heaviest clients are followed one by one. The others are only counted.
const heavyClients = 48

// paces multiply a client's latency. The last is that of the odd client.
type paces [6]float64

const usualPace, oddPace = 2, 5

// audience is the parameters of a Service's clients.
type audience struct {
	// Their rates follow a Pareto distribution of this shape, and each one's varies from slot to slot by burst.
	clients, shape, burst float64
	// session is the mean time for which a client stays, in seconds. A new one then takes its place.
	session float64
	// failing is the chance that a heavy client fails a part of its requests on either version.
	failing float64
	// varied gives each heavy client a latency of its own.
	varied bool
	// hit is the share of clients for which the candidate behaves as the scenario says. For the others it is like stable.
	hit float64
	odd oddClient
}

// oddClient is one more client, which is there for a time. Its weight is a multiple of the others' traffic.
type oddClient struct{ weight, from, until, errorRate, refused, pace float64 }

type client struct {
	weight, activity float64
	// lot decides the client's version: it has the candidate while its lot is under the candidate's share.
	lot                float64
	errorRate, refused float64
	pace               int
	hit                bool
}

// crowd is the clients of one release under one rule.
type crowd struct {
	*Release
	dice random
	// cookies is false if the gateway shares out each request by itself.
	cookies bool
	// heavy ends with the odd client.
	heavy []client
	// light counts the other clients, of which lightDrawn have the candidate. lightWeight is that of each.
	light, lightDrawn, lightWeight float64
	slot                           int
	share                          float64
	// sides are the candidate and stable, in this slot and at this share.
	sides [2]side
	stale bool
}

// side is what one version's clients add up to. All but the behaviour are parts of the Service's usual traffic.
type side struct {
	weight, hit, failing, refused float64
	byPace                        paces
	behaviour
}

func newCrowd(r *Release, cookies bool) *crowd {
	a := r.audience
	c := &crowd{Release: r, dice: random{rand.New(rand.NewPCG(r.seed, 2))}, cookies: cookies, slot: math.MinInt}
	var total float64
	for i := range min(heavyClients, int(a.clients)) {
		c.heavy = append(c.heavy, client{weight: math.Pow((float64(i)+1-c.dice.Float64())/a.clients, -1/a.shape)})
		total += c.heavy[i].weight
	}
	if c.light = a.clients - float64(len(c.heavy)); c.light > 0 {
		power := 1 - 1/a.shape
		c.lightWeight = a.clients * (1 - math.Pow(heavyClients/a.clients, power)) / power / c.light
	}
	total += c.light * c.lightWeight
	c.lightWeight /= total
	for i := range c.heavy {
		c.heavy[i] = c.newClient(c.heavy[i].weight / total)
	}
	c.heavy = append(c.heavy, client{weight: a.odd.weight, errorRate: a.odd.errorRate, refused: a.odd.refused, pace: oddPace, hit: true})
	return c
}

func (c *crowd) newClient(weight float64) client {
	a := c.audience
	n := client{weight: weight, lot: c.dice.Float64(), pace: usualPace, hit: c.dice.chance(a.hit)}
	if c.dice.chance(a.failing) {
		n.errorRate = c.dice.scale(0.05, 1)
	}
	if a.varied {
		n.pace = c.dice.IntN(oddPace)
	}
	return n
}

// setShare does what the cookies do: a higher share adds clients, and a lower one draws them all again.
func (c *crowd) setShare(share float64) {
	if share == c.share {
		return
	}
	if share < c.share || c.share == 0 {
		for i := range c.heavy {
			c.heavy[i].lot = c.dice.Float64()
		}
		c.share, c.lightDrawn = 0, 0
	}
	c.lightDrawn += c.dice.binomial(c.light-c.lightDrawn, (share-c.share)/(1-c.share))
	c.share, c.stale = share, true
}

// beginSlot lets clients come and go. One whose requests all hang gets no cookie, and so leaves the candidate after the first.
func (c *crowd) beginSlot(t float64, hangs bool) {
	a, seconds := c.audience, slot.Seconds()
	leaves := 1 - math.Exp(-seconds/a.session)
	asks := func(weight float64) float64 { return min(1, weight*c.rps*seconds) }
	for i := range c.heavy {
		n := &c.heavy[i]
		if hangs && n.lot < c.share && c.dice.chance(asks(n.weight)) {
			n.lot = c.dice.between(c.share, 1)
		}
		if n.pace != oddPace && c.dice.chance(leaves) {
			*n = c.newClient(n.weight)
		}
		if n.activity = c.dice.logNormal(a.burst); n.pace == oddPace {
			n.activity *= overlap(t, a.odd.from, a.odd.until)
		}
	}
	if hangs {
		c.lightDrawn -= c.dice.binomial(c.lightDrawn, asks(c.lightWeight))
	}
	drawnLeft, othersLeft := c.dice.binomial(c.lightDrawn, leaves), c.dice.binomial(c.light-c.lightDrawn, leaves)
	c.lightDrawn += c.dice.binomial(drawnLeft+othersLeft, c.share) - drawnLeft
	c.stale = true
}

func (s *side) add(n client, weight float64) {
	s.weight, s.failing, s.refused = s.weight+weight, s.failing+weight*n.errorRate, s.refused+weight*n.refused
	if s.byPace[n.pace] += weight; n.hit {
		s.hit += weight
	}
}

// sum works out both sides, given how each version behaves.
func (c *crowd) sum(candidate, stable behaviour) {
	c.sides, c.stale = [2]side{}, false
	most := math.Inf(1)
	if candidate.hang == 1 && c.cookies {
		most = 1 / (c.rps * slot.Seconds())
	}
	place := func(n client, weight, number, drawn float64) {
		if !c.cookies {
			drawn = number * c.share
		}
		c.sides[0].add(n, min(weight, most)*drawn)
		c.sides[1].add(n, weight*(number-drawn))
	}
	for _, n := range c.heavy {
		drawn := 0.0
		if n.lot < c.share {
			drawn = 1
		}
		place(n, n.weight*n.activity, 1, drawn)
	}
	hit := c.audience.hit
	place(client{pace: usualPace, hit: true}, c.lightWeight, hit*c.light, hit*c.lightDrawn)
	place(client{pace: usualPace}, c.lightWeight, (1-hit)*c.light, (1-hit)*c.lightDrawn)
	if drawn := c.sides[0]; drawn.weight > 0 {
		candidate.errorRate = stable.errorRate + (candidate.errorRate-stable.errorRate)*drawn.hit/drawn.weight
	}
	c.settle(&c.sides[0], candidate)
	c.settle(&c.sides[1], stable)
}

// settle gives a side the behaviour of its version, with what its clients add by themselves.
func (c *crowd) settle(s *side, version behaviour) {
	if s.behaviour = version; s.weight == 0 {
		return
	}
	s.errorRate += (1 - version.errorRate) * s.failing / s.weight
	s.behaviour.refused += (1 - version.refused) * s.refused / s.weight
	if !c.histogram {
		return
	}
	s.mixed = make([]float64, len(bounds))
	for pace, times := range (paces{0.5, 0.7, 1, 1.4, 2, c.audience.odd.pace}) {
		for i := 0; i < len(bounds) && s.byPace[pace] > 0; i++ {
			s.mixed[i] += version.within(bounds[i]/times) * s.byPace[pace] / s.weight
		}
	}
}

// draw is Release.draw for these clients. The failed requests leave out those that a client fails by itself.
func (c *crowd) draw(from, to float64, where split, s *analysis.Scrape) (failed float64) {
	for from < to {
		index := math.Floor(from / slot.Seconds())
		end := min(to, (index+1)*slot.Seconds())
		candidate, stable := c.at(from)
		if int(index) != c.slot {
			c.slot = int(index)
			c.beginSlot(index*slot.Seconds(), candidate.hang == 1)
		}
		if c.setShare(where.share); c.stale {
			if c.cold != nil {
				c.cold(from-where.newSince, &candidate)
			}
			c.sum(candidate, stable)
		}
		demand := c.rps * (end - from) * (1 + c.depth*math.Sin(2*math.Pi*from/c.period+c.phase))
		if drawn := &c.sides[0]; drawn.weight > 0 {
			counts, bad := c.serve(c.dice, c.dice.poisson(demand*drawn.weight), end-from, drawn.behaviour)
			own := (drawn.failing + drawn.refused) / drawn.weight
			s.Candidate, failed = s.Candidate.Add(counts), failed+bad*max(0, 1-own/max(1e-9, drawn.errorRate+drawn.behaviour.refused+drawn.hang))
		}
		counts, _ := c.serve(c.dice, c.dice.poisson(demand*c.sides[1].weight), end-from, c.sides[1].behaviour)
		s.Stable, from = s.Stable.Add(counts), end
	}
	return failed
}
