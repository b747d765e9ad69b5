package queue

import (
	"math/rand/v2"
	"time"
)

const (
	// Window is the most jobs that the pace lets run at once.
	Window = 16
	// ListenFor is how long a Set or Delete can still be answered, and so the longest queue that the SA may have.
	ListenFor = time.Minute
	// UsualWait is the first wait for an answer while no round trip is known.
	UsualWait = time.Second

	// quickTrip parts an SA that has time from one with a queue. The fabric itself adds only microseconds.
	quickTrip    = 50 * time.Millisecond
	shortestWait = 250 * time.Millisecond
	// maxUnanswered bounds the jobs that time-outs can add to a full window. Each keeps one of the 16 places that a
	// kernel has for requests to the SA.
	maxUnanswered = 4
	// What makes one port write after a pause often makes all of them write, so the window has to be earned anew.
	forgetWindowAfter, forgetTripAfter = 2 * time.Second, time.Minute
)

// A pace limits a port's Sets and Deletes by how they are answered.
//
// OpenSM carries them out in order, from one queue that never drops. So a write that is slow to be answered is most likely
// waiting there, and sending it again only makes that queue longer. Queries say nothing of this, since they overtake it.
//
// While answers are quick, a window of jobs runs at once. Slow answers close the window to one job. When no answer comes
// at all, the port has one turn after each wait, and the waits double. The turn goes to another record if there is one,
// since that Set is useful whether the earlier one is lost or only queued.
type pace struct {
	random *rand.Rand
	// running counts all jobs, and window is from 1 to Window.
	running, window int
	// trip is the round trip of writes. It follows a rise at once and a fall by halves, and is negative while unknown.
	trip      time.Duration
	firstWait time.Duration
	// silence counts the turns that were taken since the last answer.
	silence int
	// No job starts before startAt. turnAt is when the present wait ends, and activeAt when a job last started or ended.
	startAt, turnAt, activeAt time.Duration
}

// forget leaves nothing of what was learnt about the SA.
func (p *pace) forget(firstWait time.Duration) {
	p.window, p.trip, p.firstWait, p.silence, p.turnAt = 1, -1, firstWait, 0, 0
}

// opensAt returns when another job may start, unless one ends first.
func (p *pace) opensAt() time.Duration {
	switch {
	case p.silence == 0 && p.running < p.window:
		return p.startAt
	case p.running < maxUnanswered:
		return max(p.startAt, p.turnAt)
	}
	return Never
}

func (p *pace) isSlow() bool { return p.trip >= quickTrip }

// wait returns how long to wait for an answer after so many waits in vain. It is shortened at random by up to a
// quarter, so that ports which started together drift apart.
func (p *pace) wait(inVain int) time.Duration {
	wait := p.firstWait
	if p.trip >= 0 {
		wait = max(3*p.trip, shortestWait)
	}
	wait = min(wait<<min(inVain, 10), ListenFor)
	return wait - p.upTo(wait/4)
}

func (p *pace) upTo(d time.Duration) time.Duration {
	return time.Duration(p.random.Int64N(int64(d) + 1))
}

// start counts a job in. An express job takes no turn from the others.
func (p *pace) start(now time.Duration, express bool) {
	if idle := now - p.activeAt; p.running == 0 && idle > forgetTripAfter {
		p.forget(UsualWait)
	} else if p.running == 0 && idle > forgetWindowAfter {
		p.window = 1
	}
	if !express || p.running == 0 {
		p.send(now)
	}
	p.running++
	p.activeAt = now
}

// send notes that a write leaves, and starts the wait for its answer.
func (p *pace) send(now time.Duration) {
	if now >= p.turnAt && (p.running > 0 || p.silence > 0) {
		p.silence++
		p.window = 1
	}
	p.turnAt = now + p.wait(p.silence)
}

func (p *pace) end(now time.Duration, o Outcome) {
	p.running--
	p.activeAt = now
	switch {
	case o.Answered:
		p.trip, p.silence = max(o.Trip, (p.trip+o.Trip)/2), 0
		if o.Trip >= quickTrip {
			p.window = max(p.window-1, 1)
		} else if p.running+1 >= p.window { // a window that was not full has not shown that the SA can bear it
			p.window = min(p.window+1, Window)
		}
		p.turnAt = now + p.wait(0)
	case o.Unanswered:
		p.window, p.silence = 1, max(p.silence, 1)
	case p.running == 0:
		p.silence = 0 // or jobs that write nothing would each take a longer turn
	}
}

// An Outcome says how the writes of a job fared. It is zero for a job that says nothing of the SA's speed.
type Outcome struct {
	// Answered says that the last write was answered, after Trip. Otherwise Unanswered says that it was not.
	Answered, Unanswered bool
	Trip                 time.Duration
}
