/* The halo exchange that `check` is timed on, as an MPI program for SimGrid's SMPI.
 * Usage: halo ROUNDS ELEMENTS */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rounds = atoi(argv[1]), elements = atoi(argv[2]), rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    float *rows = calloc(4 * (size_t)elements, sizeof(float));
    float *top = rows, *bottom = top + elements, *above = bottom + elements, *below = above + elements;

    for (int round = 0; round < rounds; round++) {
        MPI_Request requests[4], *next = requests;
        if (rank > 0) {
            MPI_Irecv(above, elements, MPI_FLOAT, rank - 1, 0, MPI_COMM_WORLD, next++);
            MPI_Isend(top, elements, MPI_FLOAT, rank - 1, 0, MPI_COMM_WORLD, next++);
        }
        if (rank + 1 < ranks) {
            MPI_Isend(bottom, elements, MPI_FLOAT, rank + 1, 0, MPI_COMM_WORLD, next++);
            MPI_Irecv(below, elements, MPI_FLOAT, rank + 1, 0, MPI_COMM_WORLD, next++);
        }
        MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
    }
    free(rows);
    return MPI_Finalize();
}
