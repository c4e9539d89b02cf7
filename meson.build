project(
  'lindley', 'c', 'cython',
  version: '0.2.0',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'b_ndebug=if-release'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Without any one of these the loops stay scalar. None of them changes how NaN or inf behave.
c_args = cc.get_supported_arguments(
  '-fno-trapping-math', '-fno-math-errno', '-ffp-contract=fast', '-mprefer-vector-width=512',
  '--param=vect-max-version-for-alias-checks=40',
)
if not get_option('dispatch')
  c_args += '-DLINDLEY_BASELINE'
endif
# Lets a sum be split over vector lanes. It would undo the rounding tricks in vecmath.pxd.
reordered_sums = cc.get_supported_arguments('-fassociative-math', '-fno-signed-zeros')
# Keeps a loop over eight lanes from being unrolled before it can become one vector operation.
whole_lanes = cc.get_supported_arguments('--param=max-completely-peel-times=4')
# The same for sixteen lanes, in a loop that may have loops of up to eight within it.
sixteen_lanes = cc.get_supported_arguments('--param=max-completely-peel-times=8', '-fno-loop-unroll-and-jam')
# Merged steps of an outer loop, or a memset, would push a product's partial sums out to memory.
sums_in_registers = cc.get_supported_arguments(
  '-fno-loop-unroll-and-jam', '-fno-tree-loop-distribute-patterns',
)

cython_args = ['-I', meson.project_source_root() / 'pyx']
foreach directive : [
  'boundscheck=@0@'.format(get_option('boundscheck').to_string('True', 'False')),
  'wraparound=False', 'cdivision=True', 'initializedcheck=False', 'auto_pickle=False',
  'binding=False',
]
  cython_args += ['-X', directive]
endforeach

kernels = {
  'evidence': [],
  'root': reordered_sums,
  'residuals': reordered_sums,
  'groups': [],
  'grouped': reordered_sums,
  'kalman': [],
  'series': [],
  'semiseparable': [],
  'splines': [],
  'profiles': reordered_sums,
  'shapes': reordered_sums + sixteen_lanes,
  'variances': [],
  'mixed': whole_lanes,
  'distances': [],
  'kolmogorov': [],
  'models': reordered_sums,
  'enumeration': [],
  'sampler': [],
  'scan': reordered_sums + sixteen_lanes,
  'genotypes': sixteen_lanes,
  'slopes': reordered_sums,
  'sparse': [],
  'tilt': reordered_sums,
  'variance_screen': reordered_sums,
  'updating': [],
  'newton': sums_in_registers,
  'cumulants': sums_in_registers,
}
foreach name, extra_args : kernels
  py.extension_module(
    name, 'pyx' / name + '.pyx',
    c_args: c_args + extra_args,
    cython_args: cython_args + ['--module-name', 'lindley._kernels.' + name],
    dependencies: cc.find_library('m', required: false),
    limited_api: '3.11',
    subdir: 'lindley/_kernels',
    install: true,
  )
endforeach

install_subdir('src/lindley', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
