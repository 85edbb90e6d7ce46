// Samples along the rays from a patch's centre. One thread for each, with neighbouring threads on neighbouring rays.

constexpr float SCHARR_SIDE = 0.1875f;
constexpr float SCHARR_CENTRE = 0.625f;
constexpr float FLAT_GRADIENT = 1e-12f;  // puts the angles of a uniform patch in the middle of their range

// The 3 x 3 Scharr derivatives at one pixel.
struct Derivatives {
    float y, x, yy, xy, xx;

    __device__ Derivatives(const float* patch, int row, int column, int size) {
        float smoothed[3], first[3], second[3];
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const float* values = patch + clamp(row + k - 1, 0, size - 1) * size;
            const float left = values[max(column - 1, 0)];
            const float centre = values[column];
            const float right = values[min(column + 1, size - 1)];
            smoothed[k] = SCHARR_SIDE * (left + right) + SCHARR_CENTRE * centre;
            first[k] = 0.5f * (right - left);
            second[k] = left + right - 2 * centre;
        }
        y = 0.5f * (smoothed[2] - smoothed[0]);
        x = SCHARR_SIDE * (first[0] + first[2]) + SCHARR_CENTRE * first[1];
        yy = smoothed[0] + smoothed[2] - 2 * smoothed[1];
        xy = 0.5f * (first[2] - first[0]);
        xx = SCHARR_SIDE * (second[0] + second[2]) + SCHARR_CENTRE * second[1];
    }
};

// The position of one sample on a ray.
struct RaySample {
    const float* patch;
    int size;
    float sine, cosine;
    Bilinear point;

    __device__ RaySample(const float* patches, i64 particle, int size, int ray, int ray_count, float radius)
        : patch(patches + particle * size * size),
          size(size),
          sine(sinpif(2.0f * ray / ray_count)),
          cosine(cospif(2.0f * ray / ray_count)),
          point((size - 1) * 0.5f + radius * sine, (size - 1) * 0.5f + radius * cosine, size, size) {}

    __device__ Derivatives interpolate_derivatives() const {
        const Derivatives d00(patch, point.y0, point.x0, size);
        const Derivatives d01(patch, point.y0, point.x1, size);
        const Derivatives d10(patch, point.y1, point.x0, size);
        const Derivatives d11(patch, point.y1, point.x1, size);
        Derivatives result = d00;
        result.y = point.interpolate(d00.y, d01.y, d10.y, d11.y);
        result.x = point.interpolate(d00.x, d01.x, d10.x, d11.x);
        result.yy = point.interpolate(d00.yy, d01.yy, d10.yy, d11.yy);
        result.xy = point.interpolate(d00.xy, d01.xy, d10.xy, d11.xy);
        result.xx = point.interpolate(d00.xx, d01.xx, d10.xx, d11.xx);
        return result;
    }

    __device__ float get_radial(const Derivatives& d) const { return d.y * sine + d.x * cosine; }
    __device__ float get_tangential(const Derivatives& d) const { return d.y * cosine - d.x * sine; }
};

KERNEL sample_rays(i64 thread_count, const float* RESTRICT patches, const float* RESTRICT radii,
                   float* RESTRICT components, int size, int sample_count, int ray_count, int order) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const RaySample sample(patches, index / (sample_count * ray_count), size, index % ray_count, ray_count,
                           radii[index]);
    if (order == 0) {
        components[index] = sample.point.sample(sample.patch, size);
        return;
    }
    const Derivatives derivatives = sample.interpolate_derivatives();
    components[index] = sample.get_radial(derivatives);
    components[thread_count + index] = sample.get_tangential(derivatives);
}

KERNEL sample_band(i64 thread_count, const float* RESTRICT patches, const float* RESTRICT pixel_sizes,
                   const float* RESTRICT guide, const float* RESTRICT slope, const float* RESTRICT boundary_distance,
                   const float* RESTRICT factors, float* RESTRICT components, int size, int sample_count,
                   int ray_count) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / (sample_count * ray_count);
    const int offset = index - particle * sample_count * ray_count;
    const int ray = offset % ray_count;
    const i64 border_index = particle * ray_count + ray;
    const float radius = guide[border_index] * factors[offset / ray_count];
    const float tangent = slope[border_index];

    const RaySample sample(patches, particle, size, ray, ray_count, radius / pixel_sizes[particle]);
    const Derivatives derivatives = sample.interpolate_derivatives();
    const float is_inside = radius <= boundary_distance[border_index];
    const float radial = sample.get_radial(derivatives) * is_inside;
    const float tangential = sample.get_tangential(derivatives) * is_inside;
    components[index] = radius;
    components[thread_count + index] = (radial - tangent * tangential) / sqrtf(1 + tangent * tangent);
    components[2 * thread_count + index] = sqrtf(radial * radial + tangential * tangential);
}

// Returns the angle of (y, x) in units of pi. Adding 0 turns -0 into 0, so that the angle does not depend on the ray.
__device__ inline float compute_half_turns(float y, float x) { return atan2f(y, x + 0.0f) * (1 / PI); }

KERNEL sample_structure(i64 thread_count, const float* RESTRICT patches, const float* RESTRICT radii,
                        float* RESTRICT components, int size, int sample_count, int ray_count, float scale) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const RaySample sample(patches, index / (sample_count * ray_count), size, index % ray_count, ray_count,
                           radii[index]);
    const Derivatives d = sample.interpolate_derivatives();
    const float radial = sample.get_radial(d);
    const float tangential = sample.get_tangential(d);
    const float squared_gradient = radial * radial + tangential * tangential;
    const float gradient = sqrtf(squared_gradient);

    // The Hessian H in the ray's frame (r, t): H_rr + H_tt, H_rr - H_tt and 2 H_rt.
    const float sine2 = 2 * sample.sine * sample.cosine;
    const float cosine2 = sample.cosine * sample.cosine - sample.sine * sample.sine;
    const float axis_difference = d.xx - d.yy;
    const float laplacian = d.xx + d.yy;
    const float anisotropy = axis_difference * cosine2 + d.xy * (2 * sine2);
    const float shear = d.xy * (2 * cosine2) - axis_difference * sine2;

    const float squared_ridge = anisotropy * anisotropy + shear * shear;
    const float curvedness = sqrtf(laplacian * laplacian + squared_ridge);
    // The second derivative along the isophote minus that along the gradient.
    const float curvature_difference =
        (anisotropy * (tangential * tangential - radial * radial) - 2 * shear * radial * tangential) /
        (squared_gradient + EPSILON);

    components[index] = gradient;
    components[thread_count + index] = compute_half_turns(fabsf(tangential), radial);
    components[2 * thread_count + index] = curvedness;
    components[3 * thread_count + index] = compute_half_turns(sqrtf(squared_ridge) + FLAT_GRADIENT, -laplacian);
    components[4 * thread_count + index] = sqrtf(squared_ridge);
    components[5 * thread_count + index] = compute_half_turns(fabsf(shear), anisotropy);
    components[6 * thread_count + index] = 2 * compute_half_turns(2 * scale * curvedness, gradient);
    components[7 * thread_count + index] =
        compute_half_turns(gradient + FLAT_GRADIENT, -1.5f * scale * (laplacian + curvature_difference));
    components[8 * thread_count + index] =
        compute_half_turns(gradient + FLAT_GRADIENT, -1.5f * scale * (laplacian - curvature_difference));
}
