/* What Netlib's testers leave out: the further routines and names, null pointers, and what loading starts. */
#include <assert.h>
#include <complex.h>
#include <dirent.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_MAJOR = 101, PLAIN = 111, CONJUGATE_TRANSPOSED = 113 };

#define GEMM(Int) (const char *, const char *, Int *, Int *, Int *, double *, double *, Int *, double *, Int *, double *, double *, Int *)
#define CBLAS_GEMM(Int) (int, int, int, Int, Int, Int, double, double *, Int, double *, Int, double, double *, Int)
void dgemm_ GEMM(int), scipy_dgemm_ GEMM(int), dgemm_64_ GEMM(int64_t), scipy_dgemm_64_ GEMM(int64_t), dgemmt_(
    const char *, const char *, const char *, int *, int *, double *, double *, int *, double *, int *, double *, double *, int *);
void cblas_dgemm CBLAS_GEMM(int), cblas_dgemm_64 CBLAS_GEMM(int64_t), scipy_cblas_dgemm64_ CBLAS_GEMM(int64_t);
void zomatcopy_(const char *, const char *, int *, int *, double complex *, double complex *, int *, double complex *, int *);
void cblas_zomatcopy(int, int, int, int, double complex *, double complex *, int, double complex *, int);
void cblas_sgemm_batch_strided(int, int, int, int, int, int, float, float *, int, int, float *, int, int, float, float *, int, int, int);

static char refused[16];
static int refused_position;

void xerbla_(const char *name, const int *position, size_t len) {
    memset(refused, 0, sizeof refused);
    memcpy(refused, name, len);
    refused_position = *position;
}

static int threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count - 2;
}

int main(void) {
    assert(threads() == 1);
    double a[] = {1, 2, 3, 4}, c[4], one = 1, zero = 0;
    int two = 2, short_line = 1;
    int64_t wide_two = 2, negative = -((int64_t)1 << 32);
#define SQUARES(call) (c[0] = c[1] = c[2] = c[3] = NAN, call, c[0] == 7 && c[1] == 10 && c[2] == 15 && c[3] == 22)
    assert(SQUARES(dgemm_("n", "No transpose", &two, &two, &two, &one, a, &two, a, &two, &zero, c, &two)));
    assert(SQUARES(scipy_dgemm_("N", "N", &two, &two, &two, &one, a, &two, a, &two, &zero, c, &two)));
    assert(SQUARES(dgemm_64_("N", "N", &wide_two, &wide_two, &wide_two, &one, a, &wide_two, a, &wide_two, &zero, c, &wide_two)));
    assert(SQUARES(cblas_dgemm_64(ROW_MAJOR, PLAIN, PLAIN, 2, 2, 2, 1, a, 2, a, 2, 0, c, 2)));
    assert(SQUARES(scipy_cblas_dgemm64_(ROW_MAJOR, PLAIN, PLAIN, 2, 2, 2, 1, a, 2, a, 2, 0, c, 2)));
    assert(getenv("OXGEMM_DEVICE") || threads() == 1);

    cblas_dgemm(ROW_MAJOR, PLAIN, PLAIN, 2, 2, 2, 0, NULL, 2, NULL, 2, 1, NULL, 2);
    cblas_dgemm(ROW_MAJOR, PLAIN, PLAIN, 2, 2, 2, 0, NULL, 2, NULL, 2, 2, c, 2);
    dgemmt_("L", "N", "T", &two, &two, &one, a, &two, a, &two, &zero, c, &two);
    assert(c[0] == 10 && c[1] == 14 && c[2] == 30 && c[3] == 20);

    double complex row[] = {1 + I, 2}, column[2], twice = 2;
    cblas_zomatcopy(ROW_MAJOR, CONJUGATE_TRANSPOSED, 1, 2, &twice, row, 2, column, 1);
    assert(column[0] == 2 - 2 * I && column[1] == 4);
    zomatcopy_("R", "N", &short_line, &two, &twice, row, &two, column, &two);
    assert(column[0] == 2 + 2 * I && column[1] == 4);

    float shared[] = {2}, batch[] = {1, 9, 3}, results[2];
    cblas_sgemm_batch_strided(ROW_MAJOR, PLAIN, PLAIN, 1, 1, 1, 1, shared, 1, 0, batch, 1, 2, 0, results, 1, 1, 2);
    assert(results[0] == 2 && results[1] == 6);

    dgemm_("N", "N", &two, &two, &two, &one, a, &two, a, &short_line, &zero, c, &two);
    assert(!strcmp(refused, "DGEMM ") && refused_position == 10);
    scipy_dgemm_64_("N", "N", &wide_two, &negative, &wide_two, &one, a, &wide_two, a, &wide_two, &zero, c, &wide_two);
    assert(refused_position == 4);
    zomatcopy_("C", "N", &two, &two, &twice, row, &short_line, column, &two);
    assert(!strcmp(refused, "ZOMATCOPY") && refused_position == 7);
    /* There is no cblas_xerbla here, so this is printed. */
    cblas_dgemm(ROW_MAJOR, PLAIN, PLAIN, 1, 2, 2, 1, a, 1, a, 2, 0, c, 2);
    assert(c[0] == 10);
}
