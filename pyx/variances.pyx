"""The loops of the engine for integrals over variances: a climb, a lattice, and drawn points."""

from libc.math cimport INFINITY, M_PI, cos, cosh, exp, expm1, fabs, log, rint, sin, sinh, sqrt

from dispatch cimport dispatched, unaliased
from vecmath cimport vlog1p

import numpy as np

cdef enum:
    MOST_AXES = 3
    GUIDES = 256  # equal parts of (0, 1), each of which knows the first cell that it meets
    CHUNK = 256   # draws at a time

# The lattice ends at u = ±REACH, which is 4,500 standard deviations from its centre.
cdef double REACH = 24.0
# Nodes within this many standard deviations are evaluated at once, as all of them will be needed.
cdef double CORE = 3.3
cdef double DIFFERENCE = 0.02, LONGEST_STEP = 2.0
# Flatter directions, and those that bend upwards, are given this curvature.
cdef double FLATTEST = 0.02
# A climb ends when a step promises less than this.
cdef double LEAST_GAIN = 0.01


cdef object _around(log_f, const double* centre, Py_ssize_t d):
    """log_f at a point, a step up each axis, a step down each, and a step up each two."""
    nodes = np.empty((1 + d * (d + 3) // 2, d))
    cdef double[:, ::1] out = nodes
    cdef Py_ssize_t a, b, node
    for node in range(out.shape[0]):
        for a in range(d):
            out[node, a] = centre[a]
    node = 1 + 2 * d
    for a in range(d):
        out[1 + a, a] += DIFFERENCE
        out[1 + d + a, a] -= DIFFERENCE
        for b in range(a):
            out[node, a] += DIFFERENCE
            out[node, b] += DIFFERENCE
            node += 1
    values = log_f(nodes)
    if len(values) != len(nodes):
        raise ValueError("log_f must give a value for each node")
    return values


cdef void _differentiate(const double[:] values, Py_ssize_t d, double* gradient,
                         double* curvature) noexcept nogil:
    """With f(0) = 0 and steps a and b of length h, h² H_ab = f(a + b) - f(a) - f(b)."""
    cdef Py_ssize_t a, b, node = 1 + 2 * d
    cdef double up, down, both, square = DIFFERENCE * DIFFERENCE
    for a in range(d):
        up, down = _change(values, 1 + a), _change(values, 1 + d + a)
        gradient[a] = (up - down) / (2 * DIFFERENCE)
        curvature[a * d + a] = -(up + down) / square
        for b in range(a):
            both = _change(values, node) - up - _change(values, 1 + b)
            curvature[a * d + b] = curvature[b * d + a] = -both / square
            node += 1


cdef inline double _change(const double[:] values, Py_ssize_t node) noexcept nogil:
    return max(values[node] - values[0], -1e100)


cdef inline void _rotate(double* x, double* y, Py_ssize_t step, Py_ssize_t count, double cosine,
                         double sine) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        x[i * step], y[i * step] = (cosine * x[i * step] - sine * y[i * step],
                                    sine * x[i * step] + cosine * y[i * step])


cdef void _diagonalise(double* matrix, double* vectors, Py_ssize_t d) noexcept nogil:
    """Jacobi's rotations leave eigenvalues on the diagonal, and a row of `vectors` for each."""
    cdef Py_ssize_t a, b, turned
    cdef double entry, ratio, tangent, cosine
    for a in range(d):
        for b in range(d):
            vectors[a * d + b] = a == b
    for _ in range(30):
        turned = 0
        for a in range(d):
            for b in range(a + 1, d):
                entry = matrix[a * d + b]
                if not entry * entry > 1e-14 * fabs(matrix[a * d + a] * matrix[b * d + b]) + 1e-20:
                    continue
                ratio = (matrix[b * d + b] - matrix[a * d + a]) / (2 * entry)
                tangent = (1 if ratio >= 0 else -1) / (fabs(ratio) + sqrt(1 + ratio * ratio))
                cosine = 1 / sqrt(1 + tangent * tangent)
                _rotate(matrix + a * d, matrix + b * d, 1, d, cosine, tangent * cosine)
                _rotate(matrix + a, matrix + b, d, d, cosine, tangent * cosine)
                _rotate(vectors + a * d, vectors + b * d, 1, d, cosine, tangent * cosine)
                turned += 1
        if not turned:
            return


def climb(log_f, const double[:] start):
    """The peak of a function of nodes (nodes, dimensions), and minus its Hessian there.

    Each step is Newton's, with the curvature made positive, and is halved until it goes uphill.
    """
    cdef Py_ssize_t a, b, axis, d = start.shape[0]
    if not d:
        raise ValueError("start must have a coordinate")
    cdef double[:, ::1] work = np.empty((2 * d + 5, d))
    cdef double* centre = &work[0, 0]
    cdef double* trial = &work[1, 0]
    cdef double* gradient = &work[2, 0]
    cdef double* step = &work[3, 0]
    cdef double* bends = &work[4, 0]
    cdef double* matrix = &work[5, 0]
    cdef double* vectors = &work[5 + d, 0]
    cdef double along, gain, longest
    cdef const double[:] values, tried
    for a in range(d):
        centre[a] = start[a]
    values = _around(log_f, centre, d)
    for _ in range(100):
        _differentiate(values, d, gradient, matrix)
        _diagonalise(matrix, vectors, d)
        gain, longest = 0.0, LONGEST_STEP
        for a in range(d):
            step[a] = 0.0
        for axis in range(d):
            bends[axis], along = max(fabs(matrix[axis * d + axis]), FLATTEST), 0.0
            for a in range(d):
                along += vectors[axis * d + a] * gradient[a]
            gain += along * along / bends[axis] / 2
            for a in range(d):
                step[a] += vectors[axis * d + a] * along / bends[axis]
        if not gain >= LEAST_GAIN:
            break
        for a in range(d):
            longest = max(longest, fabs(step[a]))
        for _ in range(12):
            for a in range(d):
                trial[a] = centre[a] + step[a] * LONGEST_STEP / longest
            # Most steps go uphill, so the next differences are taken at once.
            tried = _around(log_f, trial, d)
            if tried[0] > values[0]:
                break
            longest *= 2
        else:
            break
        centre, trial, values = trial, centre, tried
    peak, curvature = np.empty(d), np.zeros((d, d))
    cdef double[::1] point = peak
    cdef double[:, ::1] out = curvature
    for a in range(d):
        point[a] = centre[a]
        for b in range(d):
            for axis in range(d):
                out[a, b] += vectors[axis * d + a] * vectors[axis * d + b] * bends[axis]
    return peak, curvature


cdef class _Lattice:
    """The nodes so far, in the order in which they were added, as indexes from 0 to side - 1."""

    cdef int d, side, middle
    cdef Py_ssize_t count
    cdef unsigned char[::1] is_added
    cdef int[:, ::1] indexes

    def __init__(self, int d, double step):
        self.d, self.middle, self.count = d, <int>(REACH / step), 0
        self.side = 2 * self.middle + 1
        self.is_added = np.zeros(int(self.side) ** int(d), np.uint8)
        self.indexes = np.empty((2048, MOST_AXES), np.intc)

    cdef int add(self, const int* index) except -1:
        cdef Py_ssize_t place = 0
        cdef int axis
        for axis in range(self.d):
            if not 0 <= index[axis] < self.side:
                return 0
            place = place * self.side + index[axis]
        if self.is_added[place]:
            return 0
        if self.count == self.indexes.shape[0]:
            self.indexes = np.concatenate([self.indexes, self.indexes])
        for axis in range(self.d):
            self.indexes[self.count, axis] = index[axis]
        self.is_added[place] = True
        self.count += 1
        return 0

    cdef int add_neighbours(self, Py_ssize_t node) except -1:
        cdef int index[MOST_AXES]
        cdef int axis, move
        for axis in range(self.d):
            index[axis] = self.indexes[node, axis]
        for axis in range(self.d):
            for move in range(-1, 2, 2):
                index[axis] += move
                self.add(index)
                index[axis] -= move
        return 0

    cdef int add_ball(self, double radius) except -1:
        cdef int index[MOST_AXES]
        cdef int axis, cell, rest, square, half = <int>radius, cells = 1
        for _ in range(self.d):
            cells *= 2 * half + 1
        for cell in range(cells):
            rest, square = cell, 0
            for axis in range(self.d):
                index[axis] = rest % (2 * half + 1) - half
                rest //= 2 * half + 1
                square += index[axis] * index[axis]
                index[axis] += self.middle
            if square <= radius * radius:
                self.add(index)
        return 0

    cdef double aliasing(self, const double[::1] logs, double top):
        """An estimate of the trapezoid rule's relative error, from the nodes' log weights.

        That error is twice the integrand's Fourier transform at one turn to a step. The nodes show
        the transform at a third and at a half of that, and its log falls at least in proportion.
        """
        cdef double sums[MOST_AXES][6]
        cdef double weight, real, imaginary, half, third, total = 0.0, error = 0.0
        cdef Py_ssize_t node
        cdef int axis, phase
        for axis in range(self.d):
            for phase in range(6):
                sums[axis][phase] = 0.0
        for node in range(self.count):
            weight = exp(logs[node] - top)
            total += weight
            for axis in range(self.d):
                sums[axis][self.indexes[node, axis] % 6] += weight
        for axis in range(self.d):
            real = imaginary = half = 0.0
            for phase in range(6):
                weight = sums[axis][phase] / total
                real += weight * cos(2 * M_PI / 3 * phase)
                imaginary += weight * sin(2 * M_PI / 3 * phase)
                half += -weight if phase % 2 else weight
            third = (real * real + imaginary * imaginary) ** 0.5
            error += max(half * half, 2 * third * third * third)
        return error


def flood(log_f, const double[::1] centre, const double[:, ::1] axes, double step, double depth,
          const double[:, :] seeds):
    """Evaluate a lattice outwards from its centre and its seeds, which are in terms of u.

    A node's neighbours are added if it is within `depth` of the highest. `axes` is triangular. The
    result is the nodes, the logs of their terms in the trapezoid rule, and its relative error.
    """
    cdef int d = centre.shape[0], axis, other, at
    cdef int index[MOST_AXES]
    if not 0 < d <= MOST_AXES or axes.shape[0] != d or axes.shape[1] != d or seeds.shape[1] != d:
        raise ValueError(f"centre, axes and seeds must share 1 to {<int>MOST_AXES} dimensions")
    if not 0.01 * d <= step <= CORE:
        raise ValueError("step is out of range")
    cdef _Lattice lattice = _Lattice(d, step)
    cdef double[:, ::1] nodes, terms, table = np.empty((lattice.side, 2))
    cdef double[::1] logs
    cdef double largest, total, log_volume = 0.0, top = -INFINITY
    cdef Py_ssize_t node, part, size, done = 0
    for at in range(lattice.side):
        table[at, 0] = 3 * sinh((at - lattice.middle) * step / 3)
        table[at, 1] = log(cosh((at - lattice.middle) * step / 3))
    for axis in range(d):
        log_volume += log(fabs(axes[axis, axis]) * step)
    lattice.add_ball(CORE / step)
    for node in range(seeds.shape[0]):
        for axis in range(d):
            index[axis] = lattice.middle + <int>rint(seeds[node, axis] / step)
        lattice.add(index)
    all_nodes, all_terms, all_logs = [], [], []
    while done < lattice.count:
        size = lattice.count - done
        all_nodes.append(np.empty((size, d)))
        all_logs.append(np.empty(size))
        nodes, logs = all_nodes[len(all_nodes) - 1], all_logs[len(all_logs) - 1]
        for node in range(size):
            logs[node] = log_volume
            for axis in range(d):
                logs[node] += table[lattice.indexes[done + node, axis], 1]
                nodes[node, axis] = centre[axis]
                for other in range(d):
                    at = lattice.indexes[done + node, other]
                    nodes[node, axis] += axes[axis, other] * table[at, 0]
        terms = values = np.array(log_f(all_nodes[len(all_nodes) - 1]), np.float64, order="C")
        if terms.shape[0] != size or terms.shape[1] == 0:
            raise ValueError("log_f must give a row for each node")
        all_terms.append(values)
        for node in range(size):
            largest, total = -1e308, 0.0
            for part in range(terms.shape[1]):
                terms[node, part] += logs[node]
                largest = max(largest, terms[node, part])
            if terms.shape[1] == 1:
                logs[node] = terms[node, 0]
            else:
                for part in range(terms.shape[1]):
                    if terms[node, part] > largest - 40:
                        total += exp(terms[node, part] - largest)
                logs[node] = largest + log(total)
            top = max(top, logs[node])
        for node in range(size):
            if logs[node] > top - depth:
                lattice.add_neighbours(done + node)
        done += size
    error = lattice.aliasing(np.concatenate(all_logs), top)
    return np.concatenate(all_nodes), np.concatenate(all_terms), error


# One part of a density whose log is linear. Once a share s of the whole mass lies in it, the
# density has grown by the factor 1 + s growth, and the point has moved on by log(that) / slope.
cdef struct Cell:
    double start
    double mass_before
    double log_density
    double slope
    double growth


cdef void _tabulate(const double* points, const double* log_density, Py_ssize_t count, Cell* cells,
                    int* guides) noexcept nogil:
    """Fill in `count` cells, the last of which only marks the end, and scale them to sum to 1."""
    cdef double width, rise, top = -INFINITY, mass = 0.0
    cdef Py_ssize_t i, guide
    for i in range(count):
        top = max(top, log_density[i])
    for i in range(count):
        cells[i].start, cells[i].mass_before = points[i], mass
        cells[i].log_density = max(log_density[i] - top, -500.0)
        if i + 1 < count and points[i + 1] > points[i]:
            width = points[i + 1] - points[i]
            rise = max(log_density[i + 1] - top, -500.0) - cells[i].log_density
            if fabs(rise) < 1e-9:
                rise = 1e-9
            cells[i].slope = rise / width
            mass += exp(cells[i].log_density) * expm1(rise) / cells[i].slope
        else:
            cells[i].slope = 1.0
    for i in range(count):
        cells[i].mass_before /= mass
        cells[i].log_density -= log(mass)
        cells[i].growth = cells[i].slope * exp(-cells[i].log_density)
    i = 0
    for guide in range(GUIDES):
        while cells[i + 1].mass_before <= guide / <double>GUIDES:
            i += 1
        guides[guide] = <int>i


cdef dispatched _draw(const double* uniform, Py_ssize_t count, Py_ssize_t d, const Cell* cells,
                      const int* guides, unaliased z, unaliased log_density) noexcept nogil:
    """Draw one coordinate, whose values are d apart in `uniform` and in `z`."""
    cdef double grown[CHUNK]
    cdef double start[CHUNK]
    cdef double slope[CHUNK]
    cdef double u
    cdef const Cell* cell
    cdef Py_ssize_t i, size, first = 0
    while first < count:
        size = min(<Py_ssize_t>CHUNK, count - first)
        for i in range(size):
            u = min(max(uniform[(first + i) * d], 0.0), 1 - 1e-12)
            cell = cells + guides[<int>(u * GUIDES)]
            while cell[1].mass_before <= u:
                cell += 1
            grown[i] = max((u - cell.mass_before) * cell.growth, -1 + 1e-15)
            start[i], slope[i] = cell.start, cell.slope
            log_density[first + i] += cell.log_density
        for i in range(size):
            grown[i] = vlog1p(grown[i])
            log_density[first + i] += grown[i]
            start[i] += grown[i] / slope[i]
        for i in range(size):
            z[(first + i) * d] = start[i]
        first += size


def draw(const double[:, ::1] uniform, const double[:, ::1] points,
         const double[:, ::1] log_density):
    """Push each column of `uniform` through the inverse distribution function of its own law.

    That law's log density, less any constant, is linear between a row of `points`, which must not
    fall. The result is the draws, and the log of the joint density at each.
    """
    cdef Py_ssize_t axis, count = uniform.shape[0], d = uniform.shape[1], length = points.shape[1]
    cdef int guides[GUIDES]
    if points.shape[0] != d or log_density.shape[0] != d or log_density.shape[1] != length:
        raise ValueError("points and log_density must have one shape, with a row for each column")
    for axis in range(d):
        if length < 2 or not points[axis, 0] < points[axis, length - 1]:
            raise ValueError("each row of points must rise")
    if not (np.isfinite(points).all() and np.isfinite(log_density).all()):
        raise ValueError("points and log_density must be finite")
    draws, joint = np.empty((count, d)), np.zeros(count)
    cdef double[:, ::1] z = draws
    cdef double[::1] total = joint
    cdef unsigned char[::1] memory = np.empty(length * sizeof(Cell), np.uint8)
    cdef Cell* cells = <Cell*>&memory[0]
    if count:
        with nogil:
            for axis in range(d):
                _tabulate(&points[axis, 0], &log_density[axis, 0], length, cells, guides)
                _draw(&uniform[0, axis], count, d, cells, guides, &z[0, axis], &total[0])
    return draws, joint
